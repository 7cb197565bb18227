#include "memory.h"

#include "check.h"

enum { WORDS = 1 << 16, MAX_STORES = MAX_CHOICES };

static struct word {
    uint64_t address;
    int count;
    struct store stores[MAX_STORES];
} * words[WORDS];

static struct word *word_at(uint64_t address) {
    static size_t used;
    size_t index = scramble(address) % WORDS;
    while (words[index] && words[index]->address != address)
        index = (index + 1) % WORDS;
    if (!words[index]) {
        CHECK(++used < WORDS);
        words[index] = allocate(sizeof(struct word));
        words[index]->address = address;
        words[index]->count = 1; /* the 0 that it has at first */
    }
    return words[index];
}

void memory_push(const struct store *store) {
    struct word *word = word_at(store->address);
    CHECK(word->count < MAX_STORES);
    word->stores[word->count++] = *store;
}

void memory_pop(const struct store *store) {
    word_at(store->address)->count--;
}

/* Of equal values only the oldest is listed, as it shows the least and so leaves the most open. */
void memory_choices(uint64_t address, const struct knowledge *known, struct choices *choices) {
    const struct word *word = word_at(address);
    int at = word->count - 1;
    while (at && word->stores[at].epoch >= known->epochs[word->stores[at].thread])
        at--;
    for (choices->count = 0; at < word->count; at++) {
        int same = 0;
        while (same < choices->count && choices->stores[same].value != word->stores[at].value)
            same++;
        if (same == choices->count)
            choices->stores[choices->count++] = word->stores[at];
        choices->latest = same;
    }
}

void learn_from(struct knowledge *known, const struct store *store) {
    if (store->epoch == HOST_EPOCH)
        return;
    int first = store->thread / MAX_BLOCKS * MAX_BLOCKS;
    uint16_t launch = store->epoch >> FENCE_BITS << FENCE_BITS;
    for (int thread = first; thread < first + MAX_BLOCKS; thread++)
        known->epochs[thread] =
            MAX(known->epochs[thread], thread == store->thread ? store->epoch : launch);
}

void learn_all(struct knowledge *known, const struct knowledge *more) {
    for (int thread = 0; thread < THREADS; thread++)
        known->epochs[thread] = MAX(known->epochs[thread], more->epochs[thread]);
}
