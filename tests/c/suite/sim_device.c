#include "sim_device.h"

#include "base/thread.h"
#include "check.h"
#include "device/device.h"

#include <pthread.h>
#include <sys/prctl.h>

/* Device pointers have this bit set, so that the CPU faults on them. */
#define DEVICE_BIT (UINT64_C(1) << 62)
enum { RING_LENGTH = 32, MAX_PINNED = 1024, MAX_SIM_CARDS = 1024 };

struct event {
    atomic_int references;
    atomic_bool done;
};

struct command {
    enum { COPY, SIGNAL_EVENT, WAIT_EVENT, WAIT_WORD, WRITE_WORD, STOP } kind;
    void *to;
    const void *from;
    size_t bytes;
    struct event *event;
    _Atomic uint32_t *word;
    uint32_t value;
    bool flips, is_upload;
};

struct ring {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t submitted, finished;
    uint64_t random;
    struct command commands[RING_LENGTH];
};

/* The context of a device. Two devices on one card share it. */
struct sim_card {
    struct ring *only_ring; /* NULL if each queue has a ring of its own */
    atomic_int devices;
};

static struct {
    struct sim_card cards[MAX_SIM_CARDS];
    atomic_int card_count;
    _Atomic uint64_t seed;
    atomic_bool capturing, broken, refuses_pins, copies_may_race;
    atomic_int handles;
    atomic_int copies_until_flip[FERRY_ON_DEVICE + 1];
    pthread_mutex_t lock;
    struct {
        const struct sim_card *card;
        const char *begin, *end;
    } pinned[MAX_PINNED];
} sim = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* Of Ferry's threads, only the proxy may call a driver: the others must never block in one. */
static bool may_call_driver(const char *thread) {
    return strncmp(thread, "ferry-", strlen("ferry-")) != 0 || strcmp(thread, "ferry-proxy") == 0;
}

static const char *enter_driver(void) {
    char thread[16];
    prctl(PR_GET_NAME, thread);
    CHECK_THAT(may_call_driver(thread), "%s called the driver", thread);
    return atomic_load(&sim.broken) ? "the card fell off the bus" : NULL;
}

/* A NULL `card` stands for any. */
static bool is_pinned(const struct sim_card *card, const void *address) {
    pthread_mutex_lock(&sim.lock);
    bool found = false;
    for (int i = 0; i < MAX_PINNED && !found; i++)
        found = (!card || sim.pinned[i].card == card) &&
                (const char *)address >= sim.pinned[i].begin &&
                (const char *)address < sim.pinned[i].end;
    pthread_mutex_unlock(&sim.lock);
    return found;
}

static void drop_event(struct event *event) {
    if (event && atomic_fetch_sub(&event->references, 1) == 1)
        free(event);
}

static bool must_wait(const struct command *command) {
    if (command->kind == WAIT_EVENT)
        return !atomic_load(&command->event->done);
    return command->kind == WAIT_WORD && (int32_t)(atomic_load(command->word) - command->value) < 0;
}

__attribute__((no_sanitize("thread"))) static void copy_unwatched(volatile char *to,
                                                                  const char *from, size_t bytes) {
    while (bytes--)
        *to++ = *from++;
}

static void execute(struct ring *ring, const struct command *command) {
    if (next_random(&ring->random) % 16 == 0)
        sleep_for((int64_t)(next_random(&ring->random) % 300) * MICROSECOND);
    while (!atomic_load(&sim.broken) && must_wait(command))
        sleep_for(20 * MICROSECOND);
    if (atomic_load(&sim.broken))
        return;
    /* Slow uploads expose a stream that goes on while they still read its buffer. */
    if (command->is_upload && atomic_load(&sim.copies_may_race))
        sleep_for(3 * MILLISECOND);
    if (command->kind == COPY && atomic_load(&sim.copies_may_race))
        copy_unwatched(command->to, command->from, command->bytes);
    else if (command->kind == COPY)
        memcpy(command->to, command->from, command->bytes);
    else if (command->kind == SIGNAL_EVENT)
        atomic_store(&command->event->done, true);
    else if (command->kind == WRITE_WORD)
        atomic_store(command->word, command->value);
    if (command->flips)
        ((unsigned char *)command->to)[next_random(&ring->random) % command->bytes] ^= 4;
}

static void *run_ring(void *context) {
    struct ring *ring = context;
    prctl(PR_SET_TIMERSLACK, MICROSECOND);
    for (;;) {
        pthread_mutex_lock(&ring->lock);
        while (ring->finished == ring->submitted)
            pthread_cond_wait(&ring->changed, &ring->lock);
        struct command command = ring->commands[ring->finished % RING_LENGTH];
        pthread_mutex_unlock(&ring->lock);
        if (command.kind == STOP)
            return NULL;
        execute(ring, &command);
        drop_event(command.event);
        pthread_mutex_lock(&ring->lock);
        ring->finished++;
        pthread_cond_broadcast(&ring->changed);
        pthread_mutex_unlock(&ring->lock);
    }
}

/* Blocks while the ring is full, as a driver does. */
static const char *submit(struct ring *ring, struct command command) {
    const char *failure = enter_driver();
    if (command.event)
        atomic_fetch_add(&command.event->references, 1);
    pthread_mutex_lock(&ring->lock);
    while (ring->submitted - ring->finished == RING_LENGTH)
        pthread_cond_wait(&ring->changed, &ring->lock);
    ring->commands[ring->submitted++ % RING_LENGTH] = command;
    pthread_cond_broadcast(&ring->changed);
    pthread_mutex_unlock(&ring->lock);
    return failure;
}

static struct ring *start_ring(void) {
    struct ring *ring = allocate(sizeof *ring);
    pthread_mutex_init(&ring->lock, NULL);
    pthread_cond_init(&ring->changed, NULL);
    ring->random = atomic_fetch_add(&sim.seed, 1) << 32;
    CHECK(pthread_create(&ring->thread, NULL, run_ring, ring) == 0);
    return ring;
}

static void stop_ring(struct ring *ring) {
    submit(ring, (struct command){.kind = STOP});
    pthread_join(ring->thread, NULL);
    free(ring);
}

/* A queue is a pointer to its ring, so that queues differ even where the ring is shared. */
#define RING_OF(queue) (*(struct ring **)(queue))

static const char *queue_create(void *context, void **queue) {
    const struct sim_card *card = context;
    if (enter_driver())
        return enter_driver();
    *queue = allocate(sizeof(void *));
    RING_OF(*queue) = card->only_ring ? card->only_ring : start_ring();
    atomic_fetch_add(&sim.handles, 1);
    return NULL;
}

static void queue_destroy(void *context, void *queue) {
    const struct sim_card *card = context;
    enter_driver();
    if (!card->only_ring)
        stop_ring(RING_OF(queue));
    free(queue);
    atomic_fetch_sub(&sim.handles, 1);
}

static void *resolve(const void *pointer, bool on_device) {
    CHECK_THAT(((uintptr_t)pointer & DEVICE_BIT) == (on_device ? DEVICE_BIT : 0),
               "wrong direction");
    CHECK_THAT(on_device || is_pinned(NULL, pointer), "host memory is not pinned");
    return (void *)((uintptr_t)pointer & ~DEVICE_BIT);
}

static const char *copy(void *context, void *queue, void *to, const void *from, size_t bytes,
                        ferry_direction direction) {
    (void)context;
    CHECK(bytes > 0);
    return submit(
        RING_OF(queue),
        (struct command){COPY, resolve(to, direction != FERRY_TO_HOST),
                         resolve(from, direction != FERRY_TO_DEVICE), .bytes = bytes,
                         .is_upload = direction == FERRY_TO_HOST,
                         .flips = atomic_fetch_sub(&sim.copies_until_flip[direction], 1) == 1});
}

static const char *event_record(void *context, void *stream, void **recorded) {
    (void)context;
    if (enter_driver())
        return enter_driver();
    struct event *event = allocate(sizeof *event);
    atomic_init(&event->references, 1);
    atomic_fetch_add(&sim.handles, 1);
    *recorded = event;
    submit(RING_OF(stream), (struct command){SIGNAL_EVENT, .event = event});
    return NULL;
}

static const char *event_query(void *context, void *event, bool *done) {
    (void)context;
    *done = atomic_load(&((struct event *)event)->done);
    return enter_driver();
}

static void event_release(void *context, void *event) {
    (void)context;
    enter_driver();
    drop_event(event);
    atomic_fetch_sub(&sim.handles, 1);
}

static void replace_pinned(const struct sim_card *card, const char *old, const char *begin,
                           size_t bytes) {
    pthread_mutex_lock(&sim.lock);
    int i = 0;
    while (i < MAX_PINNED && (sim.pinned[i].begin != old || (old && sim.pinned[i].card != card)))
        i++;
    CHECK(i < MAX_PINNED);
    sim.pinned[i].card = card;
    sim.pinned[i].begin = begin;
    sim.pinned[i].end = begin ? begin + bytes : NULL;
    pthread_mutex_unlock(&sim.lock);
    atomic_fetch_add(&sim.handles, begin ? 1 : -1);
}

static const char *pin(void *card, void *host, size_t bytes) {
    if (enter_driver())
        return enter_driver();
    if (atomic_load(&sim.refuses_pins))
        return "no memory can be pinned";
    CHECK_THAT(!is_pinned(card, host) && !is_pinned(card, (char *)host + bytes - 1),
               "pinned twice");
    replace_pinned(card, NULL, host, bytes);
    return NULL;
}

static void unpin(void *card, void *host) {
    enter_driver();
    replace_pinned(card, host, NULL, 0);
}

static const char *is_capturing(void *context, void *stream, bool *capturing) {
    (void)context, (void)stream;
    *capturing = atomic_load(&sim.capturing);
    return enter_driver();
}

static const char *memory_allocate(void *context, size_t bytes, void **memory) {
    (void)context;
    *memory = (void *)((uintptr_t)allocate(bytes) | DEVICE_BIT);
    return NULL;
}

static void memory_free(void *context, void *memory) {
    (void)context;
    free(resolve(memory, true));
}

static void close_device(void *context) {
    struct sim_card *card = context;
    if (atomic_fetch_sub(&card->devices, 1) == 1 && card->only_ring)
        stop_ring(card->only_ring);
}

static const char *wait_event(void *context, void *stream, void *event) {
    (void)context;
    return submit(RING_OF(stream), (struct command){WAIT_EVENT, .event = event});
}

static const char *wait_word(void *context, void *queue, void *word, uint32_t value) {
    (void)context;
    return submit(RING_OF(queue),
                  (struct command){WAIT_WORD, .word = resolve(word, false), .value = value});
}

static const char *write_word(void *context, void *queue, void *word, uint32_t value) {
    (void)context;
    return submit(RING_OF(queue),
                  (struct command){WRITE_WORD, .word = resolve(word, false), .value = value});
}

static const ferry_device_ops sim_ops = {
    sizeof sim_ops, queue_create, queue_destroy, copy,         event_record,    event_query,
    event_release,  pin,          unpin,         is_capturing, memory_allocate, memory_free,
    close_device,   wait_event,   wait_word,     write_word,
};

static ferry_result list_cards(struct cards *cards) {
    cards->count = MIN(atomic_load(&sim.card_count), MAX_SIM_CARDS);
    for (int i = 0; i < cards->count; i++) {
        cards->at[i] = (struct card){.name = "A software card"};
        snprintf(cards->at[i].uuid, sizeof cards->at[i].uuid, "sim-%d", i);
    }
    return FERRY_OK;
}

static ferry_result open_driver_device(int index, ferry_device **device) {
    CHECK(atomic_fetch_add(&sim.cards[index].devices, 1) > 0);
    ferry_result result = device_create(&sim_ops, &sim.cards[index], device);
    if (result != FERRY_OK)
        close_device(&sim.cards[index]);
    return result;
}

static const char *host_allocate(void *card, size_t bytes, void **memory) {
    *memory = allocate(bytes);
    replace_pinned(card, NULL, *memory, bytes);
    return NULL;
}

static void host_free(void *card, void *memory) {
    unpin(card, memory);
    free(memory);
}

const struct card_kind sim_kind = {"sim", list_cards, open_driver_device, host_allocate,
                                   .host_free = host_free};

ferry_device *sim_device_create(bool one_ring, uint64_t seed) {
    int index = atomic_fetch_add(&sim.card_count, 1);
    CHECK(index < MAX_SIM_CARDS);
    atomic_store(&sim.seed, seed << 16);
    sim.cards[index] = (struct sim_card){one_ring ? start_ring() : NULL, 1};
    ferry_device *device;
    OK(ferry_device_create(&sim_ops, &sim.cards[index], &device));
    /* The device can fall back to the bounce route, like a card on the import route. */
    device->fallback.kind = &sim_kind;
    device->fallback.index = index;
    return device;
}

void sim_device_refuse_pins(bool refuses) {
    atomic_store(&sim.refuses_pins, refuses);
}

void sim_device_set_capturing(bool capturing) {
    atomic_store(&sim.capturing, capturing);
}

void sim_device_flip(ferry_direction direction, int copy_number) {
    atomic_store(&sim.copies_until_flip[direction], copy_number);
}

void sim_device_let_copies_race(void) {
    atomic_store(&sim.copies_may_race, true);
}

void sim_device_break(void) {
    atomic_store(&sim.broken, true);
}

int sim_device_handles(void) {
    return atomic_load(&sim.handles);
}
