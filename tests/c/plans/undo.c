#include "undo.h"

enum { MAX_CHANGE_BYTES = 24 };

struct undo undo;

static struct change {
    void *address;
    size_t bytes;
    uint64_t memory_hash;
    unsigned char before[MAX_CHANGE_BYTES];
} changes[1 << 16];
static size_t change_count;

void undo_note(void *address, size_t bytes) {
    CHECK(change_count < COUNT_OF(changes) && bytes <= sizeof changes->before);
    changes[change_count] = (struct change){address, bytes, .memory_hash = undo.memory_hash};
    memcpy(changes[change_count++].before, address, bytes);
}

size_t undo_mark(void) {
    return change_count;
}

void undo_back_to(size_t mark) {
    while (change_count > mark) {
        const struct change *change = &changes[--change_count];
        memcpy(change->address, change->before, change->bytes);
        undo.memory_hash = change->memory_hash;
    }
}
