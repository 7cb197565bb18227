/* Ways in which a process ends just after work on an Intel card. The software driver judges them:
 * see tests/test_ze_exit.py. */
#include "child.h"
#include "device/card_kind.h"
#include "devices.h"

enum { WORDS = 1 << 20 };

/* Opens the card as a framework does, so that FERRY_ROUTE=caller works too. */
static void open_card(void) {
    static struct cards cards;
    OK(ze_kind.list(&cards));
    int index = card_of_rank(&cards, rank);
    OK(ze_kind.open_driver_device(index, &owner));
    owner->ops.pin = NULL;
    stream = owner->queues[QUEUE_DOWN];
    OK(ferry_device_open_for(owner, "ze", cards.at[index].uuid, &device));
}

static void start_sum(ferry_comm *on, ferry_request **request) {
    void *words;
    OK(DEVICE_CALL(owner, memory_allocate, WORDS * sizeof(uint32_t), &words));
    OK(ferry_all_reduce(words, words, WORDS, FERRY_UINT32, FERRY_SUM, on,
                        OPTIONS(.request = request)));
}

CASE(hard_exit_with_no_warning, BY_NAME) {
    open_card();
    start_sum(comm, NULL);
    _exit(EXIT_SUCCESS);
}

CASE(hard_exit_after_closing_the_card, BY_NAME) {
    open_card();
    ferry_device_release(device);
    _exit(EXIT_SUCCESS);
}

/* The card stays open, as it does under PyTorch. */
CASE(hard_exit_after_destroying_the_communicator, BY_NAME) {
    ferry_request *request;
    open_card();
    start_sum(comm, &request);
    OK(ferry_comm_destroy(comm));
    _exit(EXIT_SUCCESS);
}

CASE(hard_exit_after_work_since_the_last_pause, BY_NAME) {
    ferry_comm *second;
    open_card();
    OK(ferry_comm_split(comm, 0, rank, &second, NULL));
    start_sum(second, NULL);
    OK(ferry_comm_destroy(second));
    start_sum(comm, NULL);
    OK(ferry_comm_destroy(comm));
    _exit(EXIT_SUCCESS);
}

CASE(exit_with_only_a_card_open, BY_NAME | NO_COMM) {
    open_card();
    exit(EXIT_SUCCESS);
}

CASE(exit_with_a_call_in_flight, BY_NAME) {
    ferry_request *request;
    open_card();
    start_sum(comm, &request);
    exit(EXIT_SUCCESS);
}

/* The second child starts its work only once the first has failed. */
static ferry_result fail_in_turn(int child, void *first_has_failed) {
    while (child && !atomic_load((atomic_bool *)first_has_failed))
        sleep_for(MILLISECOND);
    if (child)
        open_card();
    atomic_store((atomic_bool *)first_has_failed, true);
    return fail(FERRY_DEVICE_ERROR, "child %d failed", child);
}

CASE(a_child_of_the_command_outlives_its_failed_sibling, BY_NAME | NO_COMM) {
    atomic_bool first_has_failed = false;
    CHECK(children_run(2, fail_in_turn, &first_has_failed, sizeof first_has_failed, 60 * SECOND) ==
          FERRY_DEVICE_ERROR);
    CHECK(strcmp(ferry_last_error(), "child 0 failed") == 0);
}
