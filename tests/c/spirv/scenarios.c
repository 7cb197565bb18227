/* Runs kernels.spv between processes on the CPU. This tests the module's protocols and arithmetic,
 * and says nothing about a card's caches.
 *
 * Usage: test_spirv RUNTIME BINARY compile MODULE, and then test_spirv RUNTIME BINARY SCENARIO
 * RANKS
 */
#include "base/thread.h"
#include "calls.h"
#include "check.h"
#include "opencl.h"

#include <signal.h>
#include <sys/mman.h>

/* Neither size is a whole number of units. The larger has several steps, and is sharded. */
enum { SMALL_BYTES = 3 * KIB + 8, CHECKED_BYTES = 11 * KIB + 8, STEPPED_BYTES = 100 * KIB + 8 };
enum { SHORT_LIMIT_MS = 50, DAY_MS = 86400000 };

static int calls_made;

static struct kernel_collective run_call(struct call call) {
    call_begin(&call);
    call_end(&call);
    calls_made++;
    return call.launch;
}

/* ---- Results ---- */

/* Eager rounds and replays alternate, and both pass the round at which the fields wrap. */
static void reduce_all_types(size_t bytes, bool is_stepped, bool is_sharded) {
    for (ferry_dtype dtype = 0; (int)dtype < DTYPE_COUNT; dtype++)
        for (ferry_op op = 0; (int)op < OP_COUNT; op++) {
            if (!dtype_has_op(dtype, op))
                continue;
            struct kernel_collective launch = run_call((struct call){
                KIND_ALL_REDUCE, dtype, op, bytes - (size_t)(calls_made % 3 ? 8 : 0),
                .offset = calls_made % 5 ? 0 : dtype_size(dtype), .is_replay = calls_made % 2});
            CHECK((launch.last_step > 1) == is_stepped);
            CHECK(!(launch.flags & KERNEL_IS_FENCED) == !is_stepped);
            CHECK(!(launch.flags & KERNEL_IS_SHARDED) == !is_sharded);
        }
}

static void checked_reductions(void) {
    reduce_all_types(CHECKED_BYTES, false, false);
}

static void stepped_reductions(void) {
    reduce_all_types(STEPPED_BYTES, true, self.size > 2);
}

/* Verifying keeps a call of any size to tags, which a long reduction groups. */
static void long_checked_reductions(void) {
    self.verifies = true;
    reduce_all_types(STEPPED_BYTES, false, self.size > 2);
}

static void every_kind(void) {
    static const size_t sizes[] = {0, 2, SMALL_BYTES, STEPPED_BYTES, 4 * (size_t)STEPPED_BYTES};
    for (enum kind kind = 0; kind <= KIND_SEND; kind++)
        for (size_t turn = 0; turn < 2 * COUNT_OF(sizes); turn++)
            run_call((struct call){kind, FERRY_BFLOAT16, FERRY_SUM,
                                   kind == KIND_BARRIER ? 0 : sizes[turn / 2],
                                   .offset = turn % 3 * 2, .is_replay = turn % 2});
}

/* ---- Waits ---- */

static const struct call waiting_calls[] = {
    {KIND_ALL_REDUCE, FERRY_FLOAT32, .bytes = KIB},
    {KIND_ALL_REDUCE, FERRY_FLOAT32, .bytes = CHECKED_BYTES, .is_replay = true},
    {KIND_ALL_REDUCE, FERRY_FLOAT32, .bytes = STEPPED_BYTES},
    {KIND_ALL_GATHER, FERRY_FLOAT32, .bytes = STEPPED_BYTES, .is_replay = true},
    {KIND_SEND, FERRY_FLOAT32, .bytes = KIB},
};

/* Returns once the first block has looked at its control word again, and still waits for rank 1. */
static void await_stall(const struct call *call) {
    static uint64_t tick;
    volatile struct kernel_report *report = call_report(call);
    report->control.word = ++tick << 1;
    while (report->stalls[0][1] >> KERNEL_STALL_TICK_SHIFT != tick)
        sleep_for(MILLISECOND);
    CHECK((report->stalls[0][1] >> KERNEL_STALL_REASON_SHIFT & 0xf) == KERNEL_AWAITS_PEER);
}

/* While the first rank waits, its clock jumps by far more than the limit, in both directions. */
static void late_peer(void) {
    self.spin_limit_ms = DAY_MS;
    for (int index = 0; index < (int)COUNT_OF(waiting_calls); index++, calls_made++) {
        struct call call = waiting_calls[index];
        while (self.rank && self.arena->cues <= index)
            sleep_for(MILLISECOND);
        call_begin(&call);
        for (int jump = 0; !self.rank && jump < 3; jump++) {
            self.counter->origin = (uint64_t)(jump % 2) * 9 * DAY_MS * CYCLES_A_MILLISECOND;
            await_stall(&call);
        }
        self.arena->cues += !self.rank;
        call_end(&call);
        CHECK(!call_report(&call)->stalls[0][1] && !call_report(&call)->gave_up.word);
    }
}

/* The launch must end with no help from the host, and post nothing that a peer would accept. */
static void check_gives_up(struct call call) {
    struct kernel_mailbox *mailbox = &self.arena->mailboxes[call.is_replay][0].head;
    struct kernel_pair *pair = &self.arena->pairs[0][1].head;
    memset(mailbox->signals, 0, sizeof mailbox->signals);
    memset(pair->keys, 0, sizeof pair->keys);
    call_begin(&call);
    (self.state.gave_up ? call_end_given_up : call_end_unanswered)(&call);
    for (int block = 0; block < BLOCKS; block++) {
        CHECK(!mailbox->signals[0][block][1].flag && !mailbox->signals[1][block][1].flag);
        for (int slot = 0; slot < KERNEL_PAIR_DEPTH; slot++)
            CHECK(!pair->keys[slot][block].word);
    }
    calls_made++;
}

static void fail_channel(volatile struct kernel_report *report) {
    for (int block = 0; block < BLOCKS; block++)
        report->has_failed[block].word = 1;
    report->control.word |= KERNEL_ABORT;
}

static void killed_peer(void) {
    run_call(waiting_calls[0]);
    if (self.rank) {
        self.arena->cues++;
        raise(SIGKILL);
    }
    while (!self.arena->cues)
        sleep_for(MILLISECOND);
    for (size_t index = 0; index < COUNT_OF(waiting_calls); index++) {
        struct call call = waiting_calls[index];
        volatile struct kernel_report *report = call_report(&call);
        call_begin(&call);
        await_stall(&call);
        fail_channel(&self.arena->pairs[0][1].head.sender);
        fail_channel(report);
        call_end_unanswered(&call);
        CHECK(!report->gave_up.word);
        /* A collective's channel remembers the abort by itself. */
        if (kind_is_collective(call.kind))
            memset((void *)report, 0, sizeof *report);
        check_gives_up(waiting_calls[index]);
        renew_channels();
    }
}

/* No host sets the abort bit. After one wait has reached its limit, all channels give up. */
static void spin_limit(void) {
    for (size_t index = 0; !self.rank && index < COUNT_OF(waiting_calls); index++) {
        struct call call = waiting_calls[index];
        self.spin_limit_ms = SHORT_LIMIT_MS;
        self.counter->cycles = 0;
        call_begin(&call);
        call_end_given_up(&call);
        uint64_t waited_ms = self.counter->cycles / CYCLES_A_MILLISECOND;
        /* Blocks that wait side by side race for the counter. */
        bool waits_alone = call.launch.last_step || call.launch.tiles <= 1;
        CHECK_THAT(!waits_alone || (waited_ms >= SHORT_LIMIT_MS && waited_ms < SHORT_LIMIT_MS + 10),
                   "waited %d ms", (int)waited_ms);
        CHECK(call_report(&call)->gave_up.word == KERNEL_AT_SPIN_LIMIT &&
              call_report(&call)->stalls[0][1]);
        self.spin_limit_ms = UINT32_MAX;
        for (size_t later = 0; later < COUNT_OF(waiting_calls); later++)
            check_gives_up(waiting_calls[later]);
        CHECK(call_report(&call)->gave_up.word);
        renew_channels();
    }
}

static void *release_slow_block(void *argument) {
    const struct call *call = argument;
    while (!call_has_answer_from(call, call->launch.tile_stride))
        sleep_for(MILLISECOND);
    sleep_for(200 * MILLISECOND);
    CHECK(!call_report(call)->ended.word);
    call_report(call)->control.word = KERNEL_ABORT;
    return NULL;
}

/* A launch's first block is held up while its last finishes. The runtime counts the thread that
 * waits for it among its workers, so another thread plays the host. */
static void slow_block(void) {
    struct call call = {KIND_ALL_REDUCE, FERRY_UINT8, .bytes = 4 * KIB};
    pthread_t host;
    call_report(&call)->has_failed[0].word = 1;
    call_begin(&call);
    CHECK(call.launch.tiles == 2 && !pthread_create(&host, NULL, release_slow_block, &call));
    opencl_finish();
    CHECK(!pthread_join(host, NULL) && call_report(&call)->ended.word == call.launch.round);
    calls_made++;
}

static bool is_captured(const struct call *call) {
    return call->is_replay || !kind_is_collective(call->kind);
}

/* The marks are those of another graph's launch that is still running. */
static void out_of_turn(void) {
    self.spin_limit_ms = UINT32_MAX;
    for (size_t index = 0; !self.rank && index < COUNT_OF(waiting_calls); index++) {
        struct call call = waiting_calls[index];
        if (!is_captured(&call))
            continue;
        memset(self.state.turns, 0xff, sizeof self.state.turns);
        memset(self.state.end_turns, 0xff, sizeof self.state.end_turns);
        call_begin(&call);
        call_end_given_up(&call);
        CHECK(call_report(&call)->gave_up.word == KERNEL_OUT_OF_TURN);
        renew_channels();
        calls_made++;
    }
}

/* A graph that has outlived its communicator must not touch the arena, which may be gone. */
static void wrong_owner(void) {
    self.state.owner = 0;
    CHECK(!mprotect(self.arena, sizeof *self.arena, PROT_NONE));
    for (size_t index = 0; index < COUNT_OF(waiting_calls); index++) {
        struct call call = waiting_calls[index];
        if (!is_captured(&call))
            continue;
        call_begin(&call);
        call_end_given_up(&call);
        calls_made++;
    }
}

/* ---- The program ---- */

#define SCENARIO(function)                                                                         \
    { #function, function }

static const struct scenario {
    const char *name;
    void (*function)(void);
} scenarios[] =
    {SCENARIO(checked_reductions), SCENARIO(stepped_reductions), SCENARIO(long_checked_reductions),
     SCENARIO(every_kind),         SCENARIO(late_peer),          SCENARIO(killed_peer),
     SCENARIO(spin_limit),         SCENARIO(slow_block),         SCENARIO(out_of_turn),
     SCENARIO(wrong_owner)},
  *chosen = scenarios;

static void run_chosen(void) {
    chosen->function();
    if (!self.rank)
        printf("%d calls\n", calls_made);
}

int main(int count, char **arguments) {
    CHECK(count == 5);
    if (!strcmp(arguments[3], "compile")) {
        opencl_compile(arguments[1], arguments[4], arguments[2]);
        return 0;
    }
    while (strcmp(chosen->name, arguments[3]) != 0)
        CHECK_THAT(++chosen < scenarios + COUNT_OF(scenarios), "%s is no scenario", arguments[3]);
    int killed = run_ranks(atoi(arguments[4]), arguments[1], arguments[2], run_chosen);
    CHECK(killed == (chosen->function == killed_peer));
    return 0;
}
