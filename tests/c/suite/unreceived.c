/* A message that finishes its send and is never received is reported, whoever leaves first. */
#include "suite.h"

#include <sys/mman.h>

/* Returns what destroy wrote to stderr. */
static const char *destroy_and_read_log(ferry_comm *leaving) {
    log_capture();
    ferry_result result = ferry_comm_destroy(leaving);
    const char *said = log_release();
    OK(result);
    return said;
}

/* Rank 0 sends two messages to rank 1, which takes `received` of them. */
static void leave_in_turn(int received, bool receiver_leaves_early) {
    ferry_comm *own;
    struct buffer buffer = buffer_with_pattern(7, 0);
    OK(ferry_comm_split(comm, 0, rank, &own, NULL));
    const char *said = rank == 1 && receiver_leaves_early ? destroy_and_read_log(own) : "";
    OK(ferry_barrier(comm, NULL));
    for (int i = 0; i < 2 && rank == 0; i++)
        OK(ferry_send(buffer.at, 7 - (size_t)i, FERRY_UINT32, 1, own, BLOCKING));
    for (int i = 0; i < received && rank == 1; i++)
        OK(ferry_recv(buffer.at, 7 - (size_t)i, FERRY_UINT32, 0, own, BLOCKING));
    if (rank != 1)
        said = destroy_and_read_log(own);
    OK(ferry_barrier(comm, NULL));
    if (rank == 1 && !receiver_leaves_early)
        said = destroy_and_read_log(own);
    if (received < 2 && rank == !receiver_leaves_early)
        CHECK_THAT(strstr(said, "rank 1 left without receiving all that rank 0 sent") &&
                       strstr(said, received ? "has 6 uint32" : "has 7 uint32"),
                   "it said \"%s\"", said);
    else
        CHECK_THAT(!*said, "%s", said);
    buffer_free(buffer);
}

CASE(a_message_that_nobody_received_is_reported, NEEDS_PEERS | OWN_PROCESS) {
    for (int received = 0; received <= 2; received++)
        leave_in_turn(received, false);
    leave_in_turn(0, true);
}

static int exit_log, original_stderr;

static void receive_at_last(void) {
    uint32_t word = 0;
    ferry_result result = ferry_recv(&word, 1, FERRY_UINT32, 0, comm, NULL);
    CHECK(dup2(original_stderr, STDERR_FILENO) >= 0);
    CHECK(result == FERRY_OK && word == 5 && lseek(exit_log, 0, SEEK_END) == 0);
}

/* Ferry's own exit handler runs before the one that receives. */
CASE(a_message_for_a_later_exit_handler_is_not_reported, NEEDS_PEERS | HOST_ONLY | NO_COMM) {
    CHECK(rank != 1 || atexit(receive_at_last) == 0);
    OK(ferry_comm_create_from_env(&comm, NULL));
    if (rank == 0)
        OK(ferry_send(&(uint32_t){5}, 1, FERRY_UINT32, 1, comm, NULL));
    OK(ferry_barrier(comm, NULL));
    exit_log = memfd_create("log", 0);
    original_stderr = dup(STDERR_FILENO);
    CHECK(rank != 1 || dup2(exit_log, STDERR_FILENO) >= 0);
    exit(EXIT_SUCCESS);
}
