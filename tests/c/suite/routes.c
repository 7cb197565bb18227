/* Opening a card while its driver misbehaves. tests/test_ze_device.py sets the faults, and reads
 * what each rank prints. */
#include "device/staging.h"
#include "devices.h"
#include "inspect/inspect.h"

enum { WORDS = 700001, ROUNDS = 4 };

static struct cards cards;

/* Allocates from a virtual range, as PyTorch does with expandable segments. The range lasts as long
 * as the process. */
static const char *allocate_over_blocks(void *context, size_t bytes, void **memory) {
    static struct segments segments;
    static size_t used;
    (void)context;
    if (!segments.base) {
        OK(segments_reserve(&segments, DRIVER_ZE, card_of_rank(&cards, rank)));
        OK(segments_map(&segments));
    }
    /* This offset makes the case's own buffer span two blocks. */
    *memory = segments.base + used + SEGMENT_BYTES - MIB - 512;
    used += round_up(bytes, SEGMENT_BYTES) + SEGMENT_BYTES;
    CHECK(used <= SEGMENT_COUNT * SEGMENT_BYTES);
    return NULL;
}

static void keep(void *context, void *memory) {
    (void)context, (void)memory;
}

/* Opens a stand-in for a framework. Like PyTorch, it copies from unregistered memory, which the
 * data faults do not affect. */
static ferry_result open_framework(int index, ferry_device **framework) {
    TRY(ze_kind.open_driver_device(index, framework));
    (*framework)->ops.pin = NULL;
    if (getenv("EXPANDABLE_SEGMENTS")) {
        (*framework)->ops.memory_allocate = allocate_over_blocks;
        (*framework)->ops.memory_free = keep;
    }
    return FERRY_OK;
}

static ferry_result copy_now(void *to, const void *from, size_t count, ferry_direction direction) {
    TRY(DEVICE_CALL(owner, copy, owner->queues[0], to, from, count * sizeof(uint32_t), direction));
    return device_drain(owner, owner->queues[0], 20 * SECOND);
}

/* Any call may fail, but one that succeeds must be right. */
static ferry_result sum_and_pass_on(uint32_t *host, uint32_t *on_card, size_t count, int salt) {
    const ferry_options *options = FERRY_OPTIONS(.device = device, .stream = owner->queues[0]);
    int before = (rank + size - 1) % size;
    fill_pattern(host, count, rank, salt);
    memset(host + count, 0xee, count * sizeof *host);
    TRY(copy_now(on_card, host, 2 * count, FERRY_TO_DEVICE));
    OK(ferry_group_start());
    ferry_send(on_card, count, U32, (rank + 1) % size, comm, options);
    ferry_recv(on_card + count, count, U32, before, comm, options);
    TRY(ferry_group_end(NULL));
    TRY(ferry_all_reduce(on_card, on_card, count, U32, FERRY_SUM, comm, options));
    TRY(copy_now(host, on_card, 2 * count, FERRY_TO_HOST));
    check_sum(host, count, salt);
    check_pattern(host + count, count, before, salt);
    return FERRY_OK;
}

static ferry_result open_and_work(bool for_framework, void **on_card) {
    static uint32_t host[2 * WORDS];
    TRY(ze_kind.list(&cards));
    int index = card_of_rank(&cards, rank);
    TRY(open_framework(index, &owner));
    const struct card *card = &cards.at[index];
    TRY(for_framework
            ? ferry_device_open_for(owner, "ze", rank % 2 ? card->pci : card->uuid, &device)
            : ferry_device_open("ze", index, &device));
    TRY(DEVICE_CALL(owner, memory_allocate, sizeof host, on_card));
    if (rank == size - 1 && getenv("LATER_FAULT"))
        ze_inject(getenv("LATER_FAULT"));
    for (int round = 0; round < ROUNDS; round++)
        TRY(sum_and_pass_on(host, *on_card, round % 2 ? 1001 : WORDS, round));
    return ferry_barrier(comm, NULL);
}

/* The faults of FIRST_FAULT and LATER_FAULT hit the last rank, before and after it opens its card.
 */
static void run_with_faults(bool for_framework) {
    if (rank == size - 1 && getenv("FIRST_FAULT")) {
        OK(ze_kind.list(&cards));
        ze_inject(getenv("FIRST_FAULT"));
    }
    void *on_card = NULL;
    if (open_and_work(for_framework, &on_card) == FERRY_OK) {
        printf("%d ok %s\n", rank, ferry_device_route(device));
    } else {
        printf("%d error %s\n", rank, ferry_last_error());
        ferry_comm_abort(comm);
    }
    fflush(stdout);
    ferry_comm_destroy(comm);
    ferry_device_release(device);
    if (rank == size - 1 && getenv("CARD_IS_STUCK"))
        exit(EXIT_SUCCESS);
    if (on_card)
        owner->ops.memory_free(owner->context, on_card);
    ferry_device_release(owner);
    exit(EXIT_SUCCESS);
}

CASE(faults_alone, BY_NAME) {
    run_with_faults(false);
}

CASE(faults_under_a_framework, BY_NAME) {
    run_with_faults(true);
}

/* The queue is made after the start-up check, so every event of the card has been used before. */
CASE(small_copies_are_queued, BY_NAME) {
    enum { COPIES = 8, COUNT = 64 };
    static uint32_t host[2][COPIES * COUNT];
    uint32_t *on_card;
    void *queue;
    OK(ferry_device_open("ze", rank, &device));
    OK(DEVICE_CALL(device, queue_create, &queue));
    OK(DEVICE_CALL(device, memory_allocate, sizeof *host, (void **)&on_card));
    OK(DEVICE_CALL(device, pin, host, sizeof host));
    fill_pattern(host[0], COUNT_OF(*host), rank, 0);
    ze_hold(true);
    for (size_t at = 0; at < COUNT_OF(*host); at += COUNT)
        OK(DEVICE_CALL(device, copy, queue, on_card + at, host[0] + at, COUNT * sizeof **host,
                       FERRY_TO_DEVICE));
    CHECK(ze_queued_copies() == COPIES);
    ze_hold(false);
    OK(DEVICE_CALL(device, copy, queue, host[1], on_card, sizeof *host, FERRY_TO_HOST));
    OK(device_drain(device, queue, 20 * SECOND));
    check_pattern(host[1], COUNT_OF(*host), rank, 0);
    DEVICE_OP(device, unpin, host);
    DEVICE_OP(device, memory_free, on_card);
    DEVICE_OP(device, queue_destroy, queue);
    ferry_device_release(device);
    device = NULL;
}

/* Skips the start-up check, so that it runs on Intel's driver in the mode that moves no data. */
CASE(every_call_is_accepted, BY_NAME) {
    for (enum route route = ROUTE_IMPORT; route <= ROUTE_BOUNCE; route++) {
        struct staging_config config = {route, .kind = &ze_kind};
        OK(ze_kind.list(&cards));
        OK(ze_kind.open_driver_device(card_of_rank(&cards, rank), &config.inner));
        OK(staging_create(&config, &device));
        char *card;
        OK(DEVICE_CALL(device, memory_allocate, 16 * MIB, (void **)&card));
        const ferry_options *options =
            FERRY_OPTIONS(.device = device, .stream = config.inner->queues[0]);
        for (size_t bytes = 1; bytes < 4 * MIB; bytes *= 7) {
            OK(ferry_all_gather(card + 1, card + 8 * MIB + 3, bytes, FERRY_UINT8, comm, options));
            OK(ferry_group_start());
            OK(ferry_send(card, bytes, FERRY_UINT8, (rank + 1) % size, comm, options));
            OK(ferry_recv(card + 8 * MIB, bytes, FERRY_UINT8, (rank + 1) % size, comm, options));
            OK(ferry_group_end(NULL));
        }
        CHECK(!ze_kind.check_health(config.inner->context));
        device->ops.memory_free(device->context, card);
        ferry_device_release(device);
        ferry_device_release(config.inner);
    }
    device = NULL;
}
