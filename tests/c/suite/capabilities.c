/* The start-up check of stream order and the choice of a route, on altered software devices. */
#include "comm/comm.h"
#include "device/route.h"
#include "diag/status_page.h"
#include "sim/device.h"
#include "suite.h"

#include <sys/mman.h>

static ferry_device *sim;
static int real_stderr, log_file;

static void start_log(void) {
    real_stderr = dup(STDERR_FILENO);
    log_file = memfd_create("log", 0);
    CHECK(dup2(log_file, STDERR_FILENO) == STDERR_FILENO);
}

/* Checks that the log is one line with these words, or is empty if they are NULL. */
static void expect_log(const char *words) {
    char log[2 * MESSAGE_BYTES] = "";
    dup2(real_stderr, STDERR_FILENO);
    CHECK(pread(log_file, log, sizeof log - 1, 0) >= 0);
    close(real_stderr);
    close(log_file);
    CHECK_THAT(words ? strstr(log, words) && strcmp(strchr(log, '\n'), "\n") == 0 : !*log, "%s",
               log);
}

/* Returns the table of a new software device, for a case to alter. */
static ferry_device_ops sim_table(bool one_ring) {
    sim = sim_device_create(one_ring, (uint64_t)rank);
    ferry_device_ops ops = sim->ops;
    ops.close = NULL;
    return ops;
}

/* The check must pass in silence if `complaint` is NULL, and else choose host order. */
static void expect_verdict(ferry_device_ops ops, const char *complaint) {
    start_log();
    OK(ferry_device_create(&ops, sim->context, &device));
    expect_log(complaint);
    CHECK(device->capabilities == (complaint ? 0 : CAPABILITY_STREAM_ORDER));
    CHECK(device_has_stream_order(device) == !complaint);
    ferry_device_release(device);
    ferry_device_release(sim);
    device = NULL;
    CHECK_THAT(sim_device_handles() == 0, "%d leaked", sim_device_handles());
}

#define ALONE (HOST_ONLY | NO_COMM | ONE_HOST)

CASE(a_sound_device_has_stream_order, ALONE) {
    expect_verdict(sim_table(false), NULL);
    expect_verdict(sim_table(true), NULL);
    ferry_device_ops ops = sim_table(false);
    ops.memory_allocate = NULL;
    expect_verdict(ops, NULL);
}

/* The check has run by the time that the device is open, unless the route cannot order streams. */
CASE(stream_order_follows_from_the_route, DEVICE_ONLY | NO_COMM) {
    CHECK(device_has_stream_order(device) == (device->ops.wait_word != NULL));
}

static const char *wait_for_nothing(void *card, void *queue, void *word, uint32_t value) {
    (void)card, (void)queue, (void)word, (void)value;
    return NULL;
}

static const char *wait_unsigned(void *card, void *queue, void *word, uint32_t value) {
    uint32_t now = atomic_load((_Atomic uint32_t *)word);
    return now >= value ? NULL : sim->ops.wait_word(card, queue, word, value);
}

static const char *wait_signed(void *card, void *queue, void *word, uint32_t value) {
    uint32_t now = atomic_load((_Atomic uint32_t *)word);
    return (int32_t)now >= (int32_t)value ? NULL : sim->ops.wait_word(card, queue, word, value);
}

/* Writes before the call returns, so that no delay in a queue can hide a gate that does not hold.
 */
static const char *write_at_once(void *card, void *queue, void *word, uint32_t value) {
    (void)card, (void)queue;
    atomic_store((_Atomic uint32_t *)word, value);
    return NULL;
}

CASE(a_gate_that_does_not_hold_leads_to_host_order, ALONE) {
    ferry_device_ops ops = sim_table(false);
    ops.wait_word = wait_for_nothing;
    ops.write_word = write_at_once;
    expect_verdict(ops, "a wait for 0x1 ended with the word at 0xffffffff); using host order");
}

/* A descheduled queue can hide such a fault for the moment that the check looks, so each device
 * gets a few tries. */
static void expect_fault_is_found(ferry_device_ops ops) {
    bool is_found = false;
    for (int tries = 0; tries < 20 && !is_found; tries++) {
        ferry_device *made;
        OK(ferry_device_create(&ops, sim->context, &made));
        is_found = !device_has_stream_order(made);
        ferry_device_release(made);
    }
    ferry_device_release(sim);
    CHECK(is_found);
}

CASE(a_gate_that_fails_at_the_wrap_leads_to_host_order, ALONE) {
    ferry_device_ops ops = sim_table(false);
    ops.wait_word = wait_unsigned;
    start_log();
    expect_fault_is_found(ops);
    expect_log("ended with the word at 0xffffffff");

    ops = sim_table(false);
    ops.wait_word = wait_signed;
    start_log();
    expect_fault_is_found(ops);
    expect_log("ended with the word at 0x7fffffff");
}

static const char *wait_for_no_event(void *card, void *queue, void *event) {
    (void)card, (void)queue, (void)event;
    return NULL;
}

CASE(an_event_that_does_not_hold_leads_to_host_order, ALONE) {
    ferry_device_ops ops = sim_table(false);
    ops.wait_event = wait_for_no_event;
    start_log();
    expect_fault_is_found(ops);
    expect_log("wait_event did not hold its queue");
}

static const char *block_until_equal(void *card, void *queue, void *word, uint32_t value) {
    (void)card, (void)queue;
    while (atomic_load((_Atomic uint32_t *)word) != value)
        sleep_for(100 * MICROSECOND);
    return NULL;
}

CASE(a_gate_that_stays_shut_leads_to_host_order, ALONE) {
    setenv("FERRY_TIMEOUT", "1", true);
    ferry_device_ops ops = sim_table(false);
    ops.wait_word = block_until_equal;
    expect_verdict(ops, "a wait did not end within 1 s");
}

/* Leaves out the last bytes, as if the copy were still running. */
static const char *copy_all_but_the_end(void *card, void *queue, void *to, const void *from,
                                        size_t bytes, ferry_direction direction) {
    return sim->ops.copy(card, queue, to, from, bytes - (direction == FERRY_TO_HOST ? 8 : 0),
                         direction);
}

CASE(a_signal_ahead_of_its_data_leads_to_host_order, ALONE) {
    ferry_device_ops ops = sim_table(false);
    ops.copy = copy_all_but_the_end;
    expect_verdict(ops, "a word was written before the copy ahead of it completed");
}

static const char *write_only_the_first_round(void *card, void *queue, void *word, uint32_t value) {
    return value > 1 ? "not today" : sim->ops.write_word(card, queue, word, value);
}

CASE(a_refused_call_leaves_no_gate_shut, ALONE) {
    ferry_device_ops ops = sim_table(true);
    ops.write_word = write_only_the_first_round;
    expect_verdict(ops, "the device failed in write_word: not today");
}

static const char *block_and_write(void *card, void *queue, void *word, uint32_t value) {
    OK(device_drain(sim, queue, 60 * SECOND));
    return write_at_once(card, queue, word, value);
}

CASE(a_driver_that_blocks_behind_a_gate_has_stream_order, ALONE) {
    ferry_device_ops ops = sim_table(false);
    ops.write_word = block_and_write;
    expect_verdict(ops, NULL);
}

static void *finish_later(void *word) {
    sleep_for(300 * MILLISECOND);
    atomic_store((_Atomic uint32_t *)word, 1);
    return NULL;
}

CASE(a_busy_card_has_stream_order, ALONE) {
    static _Atomic uint32_t other_work;
    ferry_device_ops ops = sim_table(true);
    OK(DEVICE_CALL(sim, pin, (void *)&other_work, sizeof other_work));
    OK(DEVICE_CALL(sim, wait_word, sim->queues[QUEUE_UP], (void *)&other_work, 1));
    DEVICE_OP(sim, unpin, (void *)&other_work);
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, finish_later, (void *)&other_work) == 0);
    expect_verdict(ops, NULL);
    CHECK(atomic_load(&other_work) == 1);
    pthread_join(thread, NULL);
}

CASE(a_device_that_fails_the_check_still_sums, COPY_PATH | SIM_ONLY | OWN_PROCESS) {
    ferry_device_ops ops = owner->ops;
    ops.close = NULL;
    ops.wait_word = wait_for_nothing;
    ops.write_word = write_at_once;
    ferry_device *faulty;
    OK(ferry_device_create(&ops, owner->context, &faulty));
    CHECK(!device_has_stream_order(faulty));
    struct buffer buffer = buffer_with_pattern(100003, 0);
    OK(ferry_all_reduce(buffer.at, buffer.at, buffer.count, FERRY_UINT32, FERRY_SUM, comm,
                        FERRY_OPTIONS(.device = faulty, .stream = stream)));
    expect_sum(buffer, 0);
    ferry_device_release(faulty);
}

/* Each rank in turn lacks stream order, and in the last round none does. */
CASE(ranks_agree_on_the_capabilities_that_all_have, COPY_PATH | SIM_ONLY) {
    ferry_device_ops ops = owner->ops;
    ops.close = NULL;
    ops.wait_word = ops.write_word = NULL;
    ops.wait_event = NULL;
    ferry_device *lesser;
    OK(ferry_device_create(&ops, owner->context, &lesser));
    for (int lacking = 0; lacking <= size; lacking++) {
        ferry_comm *own = duplicate_comm();
        struct buffer in = buffer_with_pattern(3 * chunk_words() + 5, lacking);
        struct buffer out = buffer_poisoned(in.count);
        ferry_request *request;
        CHECK(atomic_load(&own->status_entry->capabilities) == 0);
        OK(ferry_all_reduce(in.at, out.at, in.count, FERRY_UINT32, FERRY_SUM, own,
                            FERRY_OPTIONS(.device = rank == lacking ? lesser : owner,
                                          .stream = stream, .request = &request)));
        OK(ferry_wait(request, FERRY_FOREVER));
        ferry_request_free(request);
        OK(ferry_barrier(own, NULL)); /* a collective in host memory must change nothing */
        CHECK(atomic_load(&own->status_entry->capabilities) ==
              (lacking == size ? owner->capabilities : 0));
        expect_sum(out, lacking);
        buffer_free(in);
        OK(ferry_comm_destroy(own));
    }
    ferry_device_release(lesser);
}

/* ---- Routes ---- */

static atomic_int framework_events;

static const char *count_event(void *card, void *in_stream, void **event) {
    atomic_fetch_add(&framework_events, 1);
    return sim->ops.event_record(card, in_stream, event);
}

/* Opens card 0 for a framework, and returns whether the framework's streams are the device's. */
static bool open_for_framework(const struct card_kind *kind) {
    ferry_device_ops ops = sim_table(false);
    ops.event_record = count_event;
    ferry_device *framework;
    OK(device_create(&ops, sim->context, &framework));
    OK(route_open((struct route_request){kind, .framework = framework, .identity = "sim-0"},
                  &device));
    CHECK(strcmp(ferry_device_route(device), "import") == 0);
    int before = atomic_load(&framework_events);
    OK(device_drain(device, framework->queues[QUEUE_UP], 60 * SECOND));
    ferry_device_release(framework);
    return atomic_load(&framework_events) > before;
}

static void close_card(void) {
    ferry_device_release(device);
    ferry_device_release(sim);
    device = NULL;
}

CASE(a_driver_that_needs_staging_keeps_it_though_it_can_wait, ALONE) {
    struct card_kind kind = sim_kind;
    kind.needs_staging = true;
    CHECK(open_for_framework(&kind));
    CHECK(device->inner && device->inner->ops.wait_word && !device_has_stream_order(device));
    close_card();
}

CASE(a_driver_that_needs_no_staging_has_stream_order, ALONE) {
    CHECK(!open_for_framework(&sim_kind));
    CHECK(!device->inner && device_has_stream_order(device));
    close_card();
}

static ferry_result open_without_gates(int index, ferry_device **opened) {
    TRY(sim_kind.open_driver_device(index, opened));
    (*opened)->ops.wait_word = wait_for_nothing;
    (*opened)->ops.write_word = write_at_once;
    return FERRY_OK;
}

CASE(a_driver_that_fails_the_check_keeps_its_route_and_streams, ALONE) {
    struct card_kind kind = sim_kind;
    kind.open_driver_device = open_without_gates;
    start_log();
    CHECK(!open_for_framework(&kind));
    expect_log("A software card at sim-0: stream order failed its check");
    CHECK(!device_has_stream_order(device));
    close_card();
}

/* ---- Memory that cannot be pinned ---- */

enum { WORDS = 700001 };

/* Sends words to the card and back. */
static void expect_round_trip(ferry_device *via, uint32_t *host, int salt) {
    void *on_card, *queue = via->queues[QUEUE_DOWN];
    fill_pattern(host, WORDS, rank, salt);
    OK(DEVICE_CALL(via, memory_allocate, WORDS * sizeof *host, &on_card));
    OK(DEVICE_CALL(via, copy, queue, on_card, host, WORDS * sizeof *host, FERRY_TO_DEVICE));
    OK(DEVICE_CALL(via, copy, queue, host + WORDS, on_card, WORDS * sizeof *host, FERRY_TO_HOST));
    OK(device_drain(via, queue, 60 * SECOND));
    check_pattern(host + WORDS, WORDS, rank, salt);
    DEVICE_OP(via, memory_free, on_card);
}

static void *pin_and_copy(void *opened) {
    uint32_t *host = allocate(sizeof *host * 2 * WORDS);
    ferry_device *via;
    OK(device_pin(opened, host, sizeof *host * 2 * WORDS, &via));
    expect_round_trip(via, host, (int)((uintptr_t)host >> 12 & 0xff));
    device_unpin(via, host);
    free(host);
    return via;
}

static void open_card(enum route wanted) {
    sim = sim_device_create(true, (uint64_t)rank);
    OK(route_open((struct route_request){&sim_kind, .wanted = wanted}, &device));
}

CASE(what_cannot_be_pinned_is_bounced, ALONE) {
    open_card(ROUTE_AUTO);
    CHECK(pin_and_copy(device) == device);

    sim_device_refuse_pins(true);
    start_log();
    pthread_t threads[3];
    void *vias[COUNT_OF(threads)];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, pin_and_copy, device) == 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK(pthread_join(threads[i], &vias[i]) == 0 && vias[i] == vias[0]);
    expect_log("import failed (no memory can be pinned); using the bounce route");
    ferry_device *via = vias[0];
    CHECK(strcmp(ferry_device_route(via), "bounce") == 0 && !device_has_stream_order(via));
    OK(device_drain(via, device->queues[QUEUE_UP], 60 * SECOND));

    sim_device_refuse_pins(false);
    CHECK(pin_and_copy(device) == device && device_has_stream_order(device));
    close_card();
}

static const char *refuse_pin(void *card, void *host, size_t bytes) {
    (void)card, (void)host, (void)bytes;
    return "refused";
}

CASE(under_a_framework_the_bounce_device_takes_the_drivers_streams, ALONE) {
    CHECK(!open_for_framework(&sim_kind));
    device->ops.pin = refuse_pin; /* the framework's copies, which check the route, still work */
    ferry_device *via = pin_and_copy(device);
    int before = atomic_load(&framework_events);
    OK(device_drain(via, device->queues[QUEUE_UP], 60 * SECOND));
    CHECK(via != device && atomic_load(&framework_events) == before);
    close_card();
}

/* On CUDA's import route, this runs the fallback on the real driver. */
CASE(every_device_copies_what_device_pin_accepts, DEVICE_ONLY | NO_COMM) {
    ferry_device_ops ops = device->ops;
    bool falls_back = device->fallback.kind != NULL;
    if (falls_back)
        device->ops.pin = refuse_pin;
    CHECK((pin_and_copy(device) != device) == falls_back);
    device->ops = ops;
}

CASE(a_forced_import_route_does_not_fall_back, ALONE) {
    open_card(ROUTE_IMPORT);
    sim_device_refuse_pins(true);
    ferry_device *via;
    FAILS(device_pin(device, &via, 1, &via), FERRY_DEVICE_ERROR, "pin: no memory can be pinned");
    close_card();
}

CASE(a_bounce_route_that_fails_its_check_is_not_used, ALONE) {
    open_card(ROUTE_AUTO);
    sim_device_refuse_pins(true);
    sim_device_flip(FERRY_TO_HOST, 1);
    ferry_device *via;
    FAILS(device_pin(device, &via, 1, &via), FERRY_DEVICE_ERROR,
          "no memory can be pinned, and bounce failed (a copy of 1 byte to the host");
    close_card();
}
