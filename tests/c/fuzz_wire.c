/* fuzz_wire ROUNDS
 *
 * Feeds mutated frames and control messages to the code that reads them from other hosts. Nothing
 * outside the sender's own areas may change, and an unmutated frame must do what it says. */
#include "check.h"
#include "diag/blame.h"
#include "diag/status_page.h"
#include "net/control.h"
#include "net/wire.h"

enum { RANKS = 4, OWN = 0, PEER = 2, FILLER = 0x5a };

static uint64_t seed;
static struct arena arena;
static struct region areas[AREA_COUNT];
static char *before;

static size_t below(size_t limit) {
    return next_random(&seed) % limit;
}

static void open_arena(void) {
    static struct rank_map rank_map;
    static struct status_entry status_entry;
    struct topology topology;
    struct agreed_config agreed_config = {4 * KIB, .verifies = true};
    int fd;
    OK(topology_init(&topology, OWN, RANKS, (uint64_t[]){1, 1, 2, 2}));
    OK(arena_create_file(&topology, agreed_config, &fd));
    OK(arena_open(&arena, fd, OWN, &topology, agreed_config));
    rank_map_init(&rank_map, RANKS, NULL, NULL);
    arena.rank_map = &rank_map;
    arena.status_entry = &status_entry;
    wire_areas(&arena, PEER, OWN, areas);
    before = allocate(arena.bytes);
    memcpy(before, arena.base, arena.bytes);
}

static void expect_only_changes_in(const struct region *allowed, size_t count) {
    for (size_t i = 0; i < count; i++)
        memcpy(before + (allowed[i].base - arena.base), allowed[i].base, allowed[i].bytes);
    CHECK_THAT(memcmp(before, arena.base, arena.bytes) == 0, "seed %llu", (unsigned long long)seed);
}

static void mutate(char *bytes, size_t length) {
    static const uint64_t edges[] = {
        0, 1, 7, AREA_COUNT, FRAME_BYTES, INT32_MAX, UINT32_MAX, UINT64_MAX - 3, UINT64_MAX};
    for (size_t changes = 1 + below(3); changes; changes--) {
        size_t width = (size_t)1 << below(4), at = below(length / width) * width;
        uint64_t value = below(2) ? edges[below(COUNT_OF(edges))] : next_random(&seed) >> below(64);
        memcpy(bytes + at, &value, width);
    }
}

/* Makes a valid frame. Returns its last record, which is a put at or near the end of an area. */
static struct record make_frame(struct frame *frame, const char *data) {
    for (size_t others = below(4); others; others--) {
        struct record other = {(uint16_t)(RECORD_SIGNAL + below(RECORD_ACK - RECORD_PUT)),
                               (uint16_t)below(DATA_AREAS), (uint32_t)next_random(&seed),
                               below(16) * sizeof(counter)};
        frame_add(frame, other, data, other.kind == RECORD_KEY ? sizeof(struct area_key) : 0);
    }
    struct record put = {RECORD_PUT, (uint16_t)below(AREA_COUNT), (uint32_t)(1 + below(64)), 0};
    put.offset = areas[put.area].bytes - put.value - below(2) * below(64);
    frame_add(frame, put, data, put.value);
    return put;
}

static bool try_frame(void) {
    char room[FRAME_BYTES], data[64];
    for (size_t i = 0; i < sizeof data; i++)
        data[i] = (char)next_random(&seed);
    struct frame frame = {room, 0};
    struct wire_state wire = {0};
    struct record put = make_frame(&frame, data);
    CHECK(wire_read(room, frame.bytes, areas, &wire));
    CHECK(memcmp(areas[put.area].base + put.offset, data, put.value) == 0);

    mutate(room, frame.bytes);
    size_t length = below(8) ? frame.bytes : 1 + below(frame.bytes);
    char *exact = malloc(length); /* so that a sanitizer sees a read past its end */
    CHECK(exact);
    bool is_accepted = wire_read(memcpy(exact, room, length), length, areas, &wire);
    free(exact);
    CHECK((wire.keys_owed | wire.has_key) >> DATA_AREAS == 0);
    return is_accepted;
}

static void try_control_message(void) {
    struct control_message message;
    memset(&message, FILLER, sizeof message);
    message.kind = below(2) ? CONTROL_FLIGHT_RECORD : CONTROL_STATE;
    message.value = (int32_t)below(RANK_LEFT + 3);
    mutate((char *)&message, below(2) ? 16 : sizeof message);
    if (message.kind == CONTROL_FAILURE && is_failure(message.value))
        return;
    control_apply(&message, &arena, PEER);
    CHECK(arena_rank_state(&arena, PEER) <= RANK_LEFT && !arena_has_failed(&arena));
    struct text text = {0};
    blame_wait(&text, &arena, only_rank(PEER));
    CHECK(strncmp(text.string, "rank 2", 6) == 0);
}

static void try_endless_failure(void) {
    struct control_message message;
    memset(&message, 'x', sizeof message);
    message.kind = CONTROL_FAILURE;
    message.value = FERRY_ABORTED;
    CHECK(control_apply(&message, &arena, PEER) && arena_failure(&arena) == FERRY_ABORTED);
    CHECK(strlen(ferry_last_error()) == MESSAGE_BYTES - 1);
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    uint64_t rounds = strtoull(arguments[1], NULL, 10), accepted = 0;
    open_arena();
    for (uint64_t round = 0; round < rounds; round++)
        accepted += try_frame();
    expect_only_changes_in(areas, AREA_COUNT);
    for (uint64_t round = 0; round < rounds / 100; round++)
        try_control_message();
    expect_only_changes_in(&(struct region){(char *)&arena.blocks[PEER], sizeof *arena.blocks}, 1);
    try_endless_failure();
    printf("%llu of %llu mutated frames were accepted\n", (unsigned long long)accepted,
           (unsigned long long)rounds);
    return EXIT_SUCCESS;
}
