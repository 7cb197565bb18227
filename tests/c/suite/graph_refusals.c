/* What cannot be captured is refused with a reason, and harms neither graph nor communicator. */
#include "device/kernel_check.h"
#include "graphs.h"
#include "sim/device.h"
#include "suite.h"

CASE(what_needs_the_host_is_refused_in_a_capture, NEEDS_KERNELS) {
    struct buffer buffer = buffer_with_pattern(100, 0);
    ferry_request *request;
    atomic_int finishes = 0;
    capture_begin(stream);
    FAILS(ferry_barrier(comm, BLOCKING), FERRY_UNSUPPORTED, "a barrier cannot be captured");
    FAILS(ferry_all_reduce(buffer.at, buffer.at, 100, U32, FERRY_SUM, comm,
                           OPTIONS(COUNTED(&finishes))),
          FERRY_UNSUPPORTED, "on_finish cannot be captured");
    OK(ferry_all_reduce(buffer.at, buffer.at, 100, U32, FERRY_SUM, comm,
                        OPTIONS(.request = &request)));
    FAILS(ferry_wait(request, 0), FERRY_UNSUPPORTED, "use ferry_join");
    FAILS(ferry_wait(request, FERRY_FOREVER), FERRY_UNSUPPORTED, "use ferry_join");
    join(request);
    struct graph *graph = capture_end(stream);
    graph_launch(graph, stream);
    expect_sum(buffer, 0);
    CHECK(atomic_load(&finishes) == 0);
    graph_destroy(graph);
}

/* Eager calls still work afterwards, on the copy path. */
static void expect_no_capture(const char *reason) {
    struct buffer buffer = buffer_poisoned(4);
    capture_begin(stream);
    FAILS(ferry_all_reduce(buffer.at, buffer.at, 4, U32, FERRY_SUM, comm, BLOCKING),
          FERRY_UNSUPPORTED, "graph capture is not supported");
    SAYS(reason);
    FAILS(ferry_send(buffer.at, 4, U32, 0, comm, BLOCKING), FERRY_UNSUPPORTED, reason);
    graph_destroy(capture_end(stream));
    for (int salt = 0; salt < 5; salt++) {
        buffer_refill(buffer, salt);
        OK(ferry_all_reduce(buffer.at, buffer.at, 4, U32, FERRY_SUM, comm, BLOCKING));
        pull_sum(buffer, salt);
    }
    buffer_free(buffer);
}

CASE(capture_is_refused_on_the_copy_path, SIM_ONLY | NO_COMM | ONE_HOST) {
    setenv("FERRY_PATH", "copy", true);
    OK(ferry_comm_create_from_env(&comm, NULL));
    expect_no_capture("FERRY_PATH is \"copy\"");
}

CASE(capture_is_refused_on_a_device_without_kernels, SIM_ONLY | AUTO_PATH | OWN_PROCESS) {
    device->kernels = NULL;
    device->capabilities &= ~CAPABILITY_KERNELS;
    expect_no_capture("Ferry has kernels only for");
}

CASE(capture_is_refused_across_hosts, SIM_ONLY | SEVERAL_HOSTS) {
    expect_no_capture("ranks on several hosts");
}

CASE(capture_is_refused_on_more_than_8_ranks, BY_NAME) {
    expect_no_capture("more than 8 ranks");
}

static void fail_the_check(void) {
    device->capabilities &= ~CAPABILITY_KERNELS;
    check_kernels(device, "the card");
    CHECK(!(device->capabilities & CAPABILITY_KERNELS));
    expect_no_capture("have not passed their check");
}

CASE(a_card_whose_kernels_give_wrong_bits_keeps_to_copies, SIM_ONLY | AUTO_PATH | OWN_PROCESS) {
    sim_device_flip(FERRY_TO_HOST, 1);
    fail_the_check();
}

CASE(a_card_whose_kernels_wait_in_vain_keeps_to_copies, SIM_ONLY | AUTO_PATH | OWN_PROCESS) {
    setenv("FERRY_TIMEOUT", "1", true);
    sim_device_flip_in_kernel(1);
    fail_the_check();
}
