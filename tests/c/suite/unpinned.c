/* Calls take the bounce route for those regions of the arena that cannot be pinned. The software
 * device ends the test if a copy touches memory that is not pinned. */
#include "sim/device.h"
#include "stress/random_calls.h"

enum { IN_FLIGHT = 3 };

/* Makes every kind of call, several at a time. Before that, one call of `pinned_kind` pins its
 * regions, unless the kind is -1. Odd ranks pin everything if `only_even_ranks`. */
static void call_without_pins(int pinned_kind, bool only_even_ranks) {
    struct random_call calls[IN_FLIGHT];
    for (int i = 0; i < IN_FLIGHT; i++)
        calls[i] = random_call_create(size);
    ferry_comm *own = duplicate_comm();
    if (pinned_kind >= 0) {
        OK(random_call_start_kind(&calls[0], own, pinned_kind, 1));
        OK(random_call_finish(&calls[0]));
    }
    sim_device_refuse_pins(!only_even_ranks || rank % 2 == 0);
    /* Every fourth call is a ring, so that messages are in flight among the collectives. */
    enum { CALLS = RANDOM_CALL_KINDS + 4 };
    for (int i = 0, next_kind = 0; i < CALLS + IN_FLIGHT; i++) {
        int kind = i % 4 == 1 ? RING : next_kind++ % RANDOM_CALL_KINDS;
        if (i >= IN_FLIGHT)
            OK(random_call_finish(&calls[i % IN_FLIGHT]));
        if (i < CALLS)
            OK(random_call_start_kind(&calls[i % IN_FLIGHT], own, kind,
                                      (uint64_t)i + 100 * (uint64_t)(pinned_kind + 1)));
    }
    sim_device_refuse_pins(false);
    CHECK(atomic_load(&device->fallback.device) || (only_even_ranks && rank % 2));
    OK(ferry_comm_destroy(own));
    for (int i = 0; i < IN_FLIGHT; i++)
        random_call_free(&calls[i]);
}

static void check_all_mixtures(void) {
    if (!device->fallback.kind) /* the caller route has no fallback */
        devices_reopen("sim");
    setenv("FERRY_SLOT_BYTES", "16K", true);
    OK(ferry_comm_create_from_env(&comm, NULL));
    call_without_pins(-1, false);
    call_without_pins(KIND_ALL_REDUCE, false);
    call_without_pins(OVERLAPPING_RING, true);
}

CASE(calls_are_right_when_the_arena_cannot_be_pinned, COPY_PATH | SIM_ONLY | NO_COMM) {
    check_all_mixtures();
}

CASE(verified_calls_are_right_when_the_arena_cannot_be_pinned, COPY_PATH | SIM_ONLY | NO_COMM) {
    setenv("FERRY_VERIFY", "1", true);
    check_all_mixtures();
}
