/* The software device's tables of functions, and its cards. */
#include "device.h"

#include "capture.h"
#include "check.h"
#include "device/device.h"
#include "device/kernel_check.h"
#include "faults.h"
#include "kernels.h"
#include "memory.h"

enum { MAX_SIM_CARDS = 1024 };

/* The context of a device. Two devices on one card share it. */
static struct sim_card {
    struct ring *only_ring; /* NULL if each queue has a ring of its own */
    atomic_int devices;
} sim_cards[MAX_SIM_CARDS];
static atomic_int card_count;
static _Atomic uint64_t next_seed;

/* ---- Queues and events ---- */

static struct ring *start_ring(void) {
    return ring_start(atomic_fetch_add(&next_seed, 1));
}

static const char *queue_create(void *context, void **created) {
    const struct sim_card *card = context;
    if (enter_driver())
        return enter_driver();
    struct sim_queue *queue = allocate(sizeof *queue);
    queue->ring = card->only_ring ? card->only_ring : start_ring();
    atomic_fetch_add(&sim.handles, 1);
    *created = queue;
    return NULL;
}

static void queue_destroy(void *context, void *queue) {
    const struct sim_card *card = context;
    enter_driver();
    if (!card->only_ring)
        ring_stop(((struct sim_queue *)queue)->ring);
    free(queue);
    atomic_fetch_sub(&sim.handles, 1);
}

static const char *copy(void *context, void *queue, void *to, const void *from, size_t bytes,
                        ferry_direction direction) {
    (void)context;
    CHECK(bytes > 0);
    return queue_submit(
        queue,
        (struct command){COPY, sim_resolve(to, direction != FERRY_TO_HOST),
                         sim_resolve(from, direction != FERRY_TO_DEVICE), .bytes = bytes,
                         .is_upload = direction == FERRY_TO_HOST,
                         .flips = atomic_fetch_sub(&sim.copies_until_flip[direction], 1) == 1});
}

static struct event *hand_out_event(void) {
    atomic_fetch_add(&sim.handles, 1);
    return event_create();
}

static const char *event_record(void *context, void *stream, void **recorded) {
    (void)context;
    if (enter_driver())
        return enter_driver();
    *recorded = hand_out_event();
    queue_submit(stream, (struct command){SIGNAL_EVENT, .event = *recorded});
    return NULL;
}

static const char *event_query(void *context, void *queried, bool *done) {
    (void)context;
    struct event *event = queried;
    CHECK_THAT(!event->capture, "a captured event was queried");
    *done = atomic_load(&event->done);
    return enter_driver();
}

static void event_release(void *context, void *event) {
    (void)context;
    enter_driver();
    event_drop(event);
    atomic_fetch_sub(&sim.handles, 1);
}

static const char *is_capturing(void *context, void *stream, bool *capturing) {
    (void)context;
    *capturing = stream && queue_is_capturing(stream);
    return enter_driver();
}

static void close_device(void *context) {
    struct sim_card *card = context;
    if (atomic_fetch_sub(&card->devices, 1) == 1 && card->only_ring)
        ring_stop(card->only_ring);
}

static const char *wait_event(void *context, void *stream, void *event) {
    (void)context;
    return queue_submit(stream, (struct command){WAIT_EVENT, .event = event});
}

static const char *wait_word(void *context, void *queue, void *word, uint32_t value) {
    (void)context;
    return queue_submit(
        queue, (struct command){WAIT_WORD, .word = sim_resolve(word, false), .value = value});
}

static const char *write_word(void *context, void *queue, void *word, uint32_t value) {
    (void)context;
    return queue_submit(
        queue, (struct command){WRITE_WORD, .word = sim_resolve(word, false), .value = value});
}

static const ferry_device_ops sim_ops = {
    sizeof sim_ops, queue_create, queue_destroy,       copy,
    event_record,   event_query,  event_release,       sim_pin,
    sim_unpin,      is_capturing, sim_memory_allocate, sim_memory_free,
    close_device,   wait_event,   wait_word,           .write_word = write_word,
};

/* ---- Kernels ---- */

static const char *load(void *context) {
    (void)context;
    return enter_driver();
}

static const char *address_of(void *context, void *host, uint64_t *address) {
    (void)context;
    *address = (uintptr_t)sim_resolve(host, false);
    return enter_driver();
}

static const char *launch(void *context, void *stream, const struct kernel_launch *launched) {
    (void)context;
    CHECK_THAT(!queue_is_capturing(stream), "an eager launch was captured");
    return queue_submit(stream, kernel_command(launched));
}

static const char *chain_create(void *context, void **chain) {
    (void)context;
    if (enter_driver())
        return enter_driver();
    *chain = allocate(sizeof(struct chain));
    atomic_fetch_add(&sim.handles, 1);
    return NULL;
}

static void chain_destroy(void *context, void *chain) {
    (void)context;
    enter_driver();
    event_drop(((struct chain *)chain)->latest);
    free(chain);
    atomic_fetch_sub(&sim.handles, 1);
}

static const char *chain_wait(void *context, void *queue, void *chain) {
    (void)context;
    chain_await(chain, ((struct sim_queue *)queue)->ring);
    return enter_driver();
}

static const char *chain_extend(void *context, void *queue, void *chain) {
    (void)context;
    chain_pass_through(chain, ((struct sim_queue *)queue)->ring);
    return enter_driver();
}

static const char *chain_query(void *context, void *chain, bool *done) {
    (void)context;
    *done = chain_has_ended(chain);
    return enter_driver();
}

static const char *capture_of(void *context, void *stream, uint64_t *capture) {
    (void)context;
    *capture = queue_is_capturing(stream) ? ((struct sim_queue *)stream)->capture : 0;
    return NULL;
}

static const char *capture(void *context, void *stream, const struct kernel_launch *launched,
                           void *const *chains, int chain_count, void **events, int event_count) {
    (void)context;
    if (enter_driver())
        return enter_driver();
    for (int i = 0; i < event_count; i++)
        events[i] = hand_out_event();
    int node = queue_capture_branch(stream, kernel_command(launched), chains, chain_count, events,
                                    event_count);
    if (launched->is_joined)
        ((struct sim_queue *)stream)->node = node;
    return NULL;
}

static const struct kernel_ops sim_kernel_ops = {load,
                                                 address_of,
                                                 launch,
                                                 chain_create,
                                                 chain_destroy,
                                                 chain_wait,
                                                 chain_extend,
                                                 chain_query,
                                                 capture_of,
                                                 capture,
                                                 .release_captured = event_release};

/* ---- Cards ---- */

static ferry_result list_cards(struct cards *cards) {
    cards->count = MIN(atomic_load(&card_count), MAX_SIM_CARDS);
    for (int i = 0; i < cards->count; i++) {
        cards->at[i] = (struct card){.name = "A software card"};
        snprintf(cards->at[i].uuid, sizeof cards->at[i].uuid, "sim-%d", i);
    }
    return FERRY_OK;
}

static ferry_result open_driver_device(int index, ferry_device **device) {
    CHECK(atomic_fetch_add(&sim_cards[index].devices, 1) > 0);
    ferry_result result = device_create(&sim_ops, &sim_cards[index], device);
    if (result == FERRY_OK)
        (*device)->kernels = &sim_kernel_ops;
    else
        close_device(&sim_cards[index]);
    return result;
}

const struct card_kind sim_kind = {"sim", list_cards, open_driver_device, sim_host_allocate,
                                   .host_free = sim_host_free};

ferry_device *sim_device_create(bool one_ring, uint64_t seed) {
    int index = atomic_fetch_add(&card_count, 1);
    CHECK(index < MAX_SIM_CARDS);
    atomic_store(&next_seed, seed << 16);
    sim_cards[index] = (struct sim_card){one_ring ? start_ring() : NULL, 1};
    ferry_device *device;
    OK(ferry_device_create(&sim_ops, &sim_cards[index], &device));
    /* The device can fall back to the bounce route, like a card on the import route. */
    device->fallback.kind = &sim_kind;
    device->fallback.index = index;
    device->kernels = &sim_kernel_ops;
    device->card_id = (uint64_t)getpid() * MAX_SIM_CARDS + (uint64_t)index;
    check_kernels(device, "the software card");
    return device;
}
