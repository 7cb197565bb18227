/* fuzz_wire ROUNDS
 *
 * Feeds mutated frames and control messages to the code that reads them from other hosts. Nothing
 * outside the sender's own areas may change, and an unmutated frame must do what it says. Then it
 * seals frames, with and without encryption: none may pass that was changed, repeated or skipped.
 */
#include "check.h"
#include "diag/blame.h"
#include "diag/status_page.h"
#include "net/control.h"
#include "net/wire.h"

#include <errno.h>
#include <sys/socket.h>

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
        struct record other = {(uint16_t)(RECORD_SIGNAL + below(RECORD_STATE_ACK - RECORD_PUT)),
                               (uint16_t)below(DATA_AREAS), (uint32_t)(1 + below(RANK_LEFT)),
                               below(16) * sizeof(counter)};
        frame_add(frame, other, NULL, 0);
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
    CHECK(wire.peer_state <= RANK_LEFT);
    return is_accepted;
}

static void try_control_message(void) {
    struct control_message message;
    memset(&message, FILLER, sizeof message);
    message.kind = below(2) ? CONTROL_FLIGHT_RECORD : below(CONTROL_FAILURE + 2);
    message.result = (int32_t)below(FERRY_PENDING + 1);
    mutate((char *)&message, below(2) ? 32 : sizeof message);
    if (message.kind == CONTROL_FAILURE && is_failure(message.result))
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
    message.result = FERRY_ABORTED;
    CHECK(control_apply(&message, &arena, PEER) && arena_failure(&arena) == FERRY_ABORTED);
    CHECK(strlen(ferry_last_error()) == MESSAGE_BYTES - 1);
}

/* ---- Seals ---- */

static const struct tls_key key = {"one", "two"};

/* Returns 0 if both ends have come through the handshake, or else the client's error. */
static int shake_hands(struct tls *ends[2], const struct tls_key *servers_key) {
    int sockets[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets) == 0);
    OK(tls_open(sockets[0], true, &key, &ends[0]));
    OK(tls_open(sockets[1], false, servers_key, &ends[1]));
    CHECK(!tls_handshake(ends[0]) && errno == EAGAIN && !tls_handshake(ends[1]));
    if (!tls_handshake(ends[0]))
        return errno;
    CHECK(tls_handshake(ends[1]));
    return 0;
}

static void try_wrong_keys(void) {
    static const struct tls_key wrong[] = {{"one", ""}, {"one", "twp"}, {"two", "one"}, {"", ""}};
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        struct tls *ends[2];
        CHECK(shake_hands(ends, &wrong[i]) == EKEYREJECTED);
        tls_close(&ends[0]);
        tls_close(&ends[1]);
    }
}

enum harm { HARMLESS, CHANGED, CUT, REPEATED, SKIPPED, REFLECTED, HARMS };

static void try_seal(struct tls *ends[2], enum harm harm) {
    static char plain[FRAME_BYTES], frame[FRAME_BYTES], sent[FRAME_BYTES];
    /* Some frames are the last or the first under a key. */
    uint64_t number = below(3) * FRAMES_PER_KEY + below(4) + FRAMES_PER_KEY - 3;
    struct seal out = {ends[0], true, true, .frames = number};
    struct seal in = {ends[1], harm != REFLECTED, false, .frames = number};
    size_t bytes = 24 + below(below(50) ? 200 : FRAME_BYTES - TAG_BYTES - 23);
    random_fill(plain, bytes, seed);
    for (int passed = 0; passed < 2 && harm != REFLECTED; passed++) {
        CHECK(seal_apply(&out, memcpy(frame, plain, bytes), bytes));
        memcpy(sent, frame, bytes + TAG_BYTES);
        CHECK(!ends[0] == !memcmp(frame, plain, 24));
        CHECK(seal_apply(&in, frame, bytes) && memcmp(frame, plain, bytes) == 0);
    }
    for (int made = 0; made < 1 + (harm == SKIPPED); made++)
        CHECK(seal_apply(&out, memcpy(frame, plain, bytes), bytes));
    if (harm == CHANGED)
        ((unsigned char *)frame)[below(bytes + TAG_BYTES)] ^= 1U << below(8);
    if (harm == REPEATED)
        memcpy(frame, sent, bytes + TAG_BYTES);
    bool must_pass = harm == HARMLESS || (harm == REFLECTED && !ends[0]);
    CHECK_THAT(seal_apply(&in, frame, harm == CUT ? below(bytes) : bytes) == must_pass,
               "harm %d, seed %llu", harm, (unsigned long long)seed);
    seal_free(&out);
    seal_free(&in);
}

static void try_seals(uint64_t rounds) {
    struct tls *ends[2], *none[2] = {NULL};
    try_wrong_keys();
    CHECK(shake_hands(ends, &key) == 0);
    for (uint64_t round = 0; round < rounds; round++)
        try_seal(below(2) ? ends : none, (enum harm)below(HARMS));
    tls_close(&ends[0]);
    tls_close(&ends[1]);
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
    try_seals(rounds / 20);
    printf("%llu of %llu mutated frames were accepted\n", (unsigned long long)accepted,
           (unsigned long long)rounds);
    return EXIT_SUCCESS;
}
