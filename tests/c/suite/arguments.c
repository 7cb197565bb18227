/* Bad input is refused by name, changes no buffer, and leaves the communicator usable. */
#include "sim/device.h"
#include "suite.h"

#define REFUSED(call, words) FAILS(call, FERRY_INVALID_ARGUMENT, words)

static void refuse_bad_buffers(uint32_t *in, uint32_t *out) {
    REFUSED(ferry_all_reduce(NULL, out, 4, U32, FERRY_SUM, comm, BLOCKING), "send is NULL");
    REFUSED(ferry_all_gather(in, NULL, 4, U32, comm, BLOCKING), "ferry_all_gather: recv is NULL");
    REFUSED(ferry_all_reduce((char *)in + 1, out, 4, U32, FERRY_SUM, comm, BLOCKING),
            "send is misaligned");
    REFUSED(ferry_broadcast(in, (char *)out + 2, 4, U32, 0, comm, BLOCKING), "recv is misaligned");
    REFUSED(ferry_all_reduce(in, in + 1, 4, U32, FERRY_SUM, comm, BLOCKING), "overlap");
    REFUSED(ferry_all_to_all(in + 1, in, 4, U32, comm, BLOCKING), "overlap");
    REFUSED(ferry_all_reduce(in, out, SIZE_MAX / 2, U32, FERRY_SUM, comm, BLOCKING), "count is");
    REFUSED(ferry_all_gather(in, out, SIZE_MAX / 8, U32, comm, BLOCKING), "overflows");
    REFUSED(ferry_all_gather_v(in, NULL, NULL, U32, comm, BLOCKING), "counts is NULL");
    REFUSED(ferry_all_gather_v(in, NULL, (size_t[FERRY_MAX_RANKS]){1}, U32, comm, BLOCKING),
            "recv is NULL");
    REFUSED(ferry_send(NULL, 4, U32, 0, comm, BLOCKING), "send is NULL");
    REFUSED(ferry_recv(out, SIZE_MAX, U32, 0, comm, BLOCKING), "count is");
}

static void refuse_bad_values(uint32_t *in, uint32_t *out) {
    REFUSED(ferry_barrier(NULL, BLOCKING), "comm is NULL");
    REFUSED(ferry_broadcast(in, out, 4, U32, size, comm, BLOCKING), "root is");
    REFUSED(ferry_reduce(in, out, 4, U32, FERRY_SUM, -1, comm, BLOCKING), "root is -1");
    REFUSED(ferry_send(in, 4, U32, FERRY_ANY_RANK, comm, BLOCKING), "peer is -1");
    REFUSED(ferry_recv(out, 4, U32, size, comm, BLOCKING), "peer is");
    REFUSED(ferry_all_reduce(in, out, 4, 99, FERRY_SUM, comm, BLOCKING), "dtype is 99");
    REFUSED(ferry_all_reduce(in, out, 4, U32, -1, comm, BLOCKING), "op is -1");
    REFUSED(ferry_all_reduce(in, out, 4, FERRY_FLOAT32, FERRY_BXOR, comm, BLOCKING),
            "op is bxor, which float32 lacks");
    REFUSED(ferry_all_reduce(in, out, 4, FERRY_BOOL, FERRY_AVG, comm, BLOCKING), "bool lacks");
    REFUSED(ferry_all_reduce(in, out, 4, U32, FERRY_PREMUL_SUM, comm, BLOCKING), "factor is NULL");
    REFUSED(ferry_all_reduce(in, out, 4, U32, FERRY_PREMUL_SUM, comm,
                             OPTIONS(.factor = &(double){0.5})),
            "whole number");
    REFUSED(ferry_barrier(comm, &(ferry_options){0}), "options->size");
    REFUSED(ferry_barrier(comm, OPTIONS(.timeout_ms = -1)), "timeout_ms");
    REFUSED(ferry_barrier(comm, FERRY_OPTIONS(.stream = in)), "options->device");
    REFUSED(ferry_comm_split(comm, -2, 0, &(ferry_comm *){0}, NULL), "color is -2");
    REFUSED(ferry_comm_split(comm, 0, 0, NULL, NULL), "child is NULL");
    if (device)
        FAILS(ferry_recv(out, 4, U32, FERRY_ANY_RANK, comm, BLOCKING), FERRY_UNSUPPORTED,
              "any rank");
}

static void refuse_bad_requests(void) {
    ferry_request *request = (ferry_request *)&request;
    REFUSED(ferry_barrier(NULL, OPTIONS(.request = &request)), "comm is NULL");
    CHECK(request == NULL);
    REFUSED(ferry_wait(NULL, 0), "request is NULL");
    REFUSED(ferry_join(NULL, NULL), "request is NULL");
    REFUSED(ferry_group_end(NULL), "no open group");
    OK(ferry_group_start());
    REFUSED(ferry_barrier(comm, OPTIONS(.request = &request)), "inside a group");
    OK(ferry_group_end(&request));
    join(request);
    ferry_request_free(NULL);
    CHECK(ferry_comm_rank(NULL) == -1 && ferry_comm_size(NULL) == -1);
}

CASE(bad_arguments, ANYWHERE) {
    struct buffer in = buffer_with_pattern(4 * (size_t)size + 1, 0),
                  out = buffer_poisoned(in.count);
    refuse_bad_buffers(in.at, out.at);
    refuse_bad_values(in.at, out.at);
    refuse_bad_requests();
    buffer_pull(out);
    check_poison(out.host, out.count);
    OK(ferry_all_reduce(in.at, out.at, in.count, U32, FERRY_SUM, comm, BLOCKING));
    expect_sum(out, 0);
    expect_pattern(in, rank, 0);
}

/* The refusing rank's next call differs from the others' call only in its data. */
static void refuse_on_one_rank(int refuser, bool by_layer_above, bool goes_on) {
    ferry_comm *parent = comm;
    OK(ferry_comm_split(parent, 0, rank, &comm, NULL));
    struct buffer in = buffer_with_pattern(8, 0), out = buffer_poisoned(8);
    atomic_store(&errors_reported, 0);
    REFUSED(ferry_broadcast(in.at, out.at, 8, U32, -1, comm, BLOCKING), "root is -1");
    OK(ferry_barrier(comm, NULL));
    OK(ferry_barrier(parent, NULL));
    if (rank == refuser && by_layer_above)
        OK(ferry_comm_refuse(comm, "send is NULL"));
    else if (rank == refuser)
        REFUSED(ferry_all_reduce(NULL, out.at, 8, U32, FERRY_SUM, comm, BLOCKING), "send is NULL");
    if (rank != refuser || goes_on) {
        char words[100];
        snprintf(words, sizeof words, "refused on rank %d but not on rank", refuser);
        FAILS(outcome(ferry_all_reduce(in.at, out.at, 8, U32, FERRY_SUM, comm, BLOCKING)),
              FERRY_MISMATCH, words);
        SAYS("from #2 on");
        if (!goes_on || !getenv("SUITE_HOSTS"))
            SAYS("send is NULL");
    }
    OK(ferry_barrier(parent, NULL));
    ferry_comm_destroy(comm);
    expect_unwritten(out);
    buffer_free(in);
    comm = parent;
}

CASE(a_collective_refused_on_one_rank_fails_on_the_others, NEEDS_PEERS | MEETS_AN_ERROR) {
    for (int how = 0; how < 4; how++)
        refuse_on_one_rank(how % 3 ? size - 1 : 0, how % 2, how / 2);
}

CASE(a_split_refused_on_one_rank_pairs_with_no_later_one, NEEDS_PEERS | HOST_ONLY | ENDS_IN_ERROR) {
    ferry_comm *child;
    if (rank == 1)
        REFUSED(ferry_comm_split(comm, -2, 0, &child, NULL), "color is -2");
    FAILS(ferry_comm_split(comm, 0, 0, &child, NULL), FERRY_MISMATCH, "refused on rank 1");
}

/* Rank 0 is early with its refusal, which must not count against the call before. */
CASE(a_collective_refused_on_all_ranks_at_different_times_is_harmless, NEEDS_PEERS) {
    struct buffer buffer = buffer_with_pattern(8, 0);
    ferry_request *earlier;
    sleep_for(rank == size - 1 ? 100 * MILLISECOND : 0);
    OK(ferry_barrier(comm, FERRY_OPTIONS(.request = &earlier)));
    if (rank != 0)
        OK(ferry_wait(earlier, FERRY_FOREVER));
    REFUSED(ferry_all_reduce(NULL, buffer.at, 8, U32, FERRY_SUM, comm, BLOCKING), "send is NULL");
    OK(ferry_wait(earlier, FERRY_FOREVER));
    ferry_request_free(earlier);
    OK(ferry_all_reduce(buffer.at, buffer.at, 8, U32, FERRY_SUM, comm, BLOCKING));
    expect_sum(buffer, 0);
}

CASE(bad_devices, HOST_ONLY | NO_COMM) {
    ferry_device *opened;
    REFUSED(ferry_device_open("tpu", 0, &opened), "kind is \"tpu\"");
    REFUSED(ferry_device_open(NULL, 0, &opened), "kind is NULL");
    REFUSED(
        ferry_device_create(&(ferry_device_ops){.size = sizeof(ferry_device_ops)}, NULL, &opened),
        "queue_create is NULL");
    ferry_result result = ferry_device_open("cuda", 9999, &opened);
    CHECK(result != FERRY_OK && opened == NULL);
    SAYS(result == FERRY_DEVICE_ERROR ? "no CUDA driver" : "index is 9999");
    result = ferry_device_open("ze", -1, &opened);
    CHECK(result != FERRY_OK && opened == NULL);
    SAYS(result == FERRY_DEVICE_ERROR ? "Level Zero" : "index is -1");

    ferry_device *framework = sim_device_create(false, 0);
    REFUSED(ferry_device_open_for(NULL, "ze", "0000:18:00.0", &opened), "framework is NULL");
    REFUSED(ferry_device_open_for(framework, "ze", NULL, &opened), "card is NULL");
    REFUSED(ferry_device_open_for(framework, "tpu", "", &opened), "kind is \"tpu\"");
    REFUSED(ferry_device_open_for(framework, NULL, NULL, NULL), "device is NULL");
    framework->ops.memory_allocate = NULL;
    REFUSED(ferry_device_open_for(framework, NULL, NULL, &opened), "lacks memory_allocate");
    ferry_device_release(framework);
    setenv("FERRY_ROUTE", "caller", true);
    REFUSED(ferry_device_open("ze", 0, &opened), "FERRY_ROUTE is \"caller\"");
}

/* A program that was compiled against a later ferry.h passes such structs. */
CASE(longer_structs_are_accepted_if_their_new_members_are_zero, HOST_ONLY) {
    ferry_request *request = NULL;
    struct {
        ferry_options known;
        uint64_t later[2];
    } options = {.known = {sizeof options, .request = &request}};
    struct {
        ferry_config known;
        uint64_t later;
    } config = {.known = {sizeof config, .name = "longer"}};
    ferry_comm *child;
    OK(ferry_comm_split(comm, 0, 0, &child, &config.known));
    OK(ferry_barrier(child, &options.known));
    join(request);

    options.later[1] = config.later = 1;
    FAILS(ferry_barrier(child, &options.known), FERRY_UNSUPPORTED, "needs a newer library");
    FAILS(ferry_comm_split(child, 0, 0, &(ferry_comm *){0}, &config.known), FERRY_UNSUPPORTED,
          "config sets a member");
    FAILS(ferry_comm_split(child, 0, 0, &(ferry_comm *){0},
                           &(ferry_config){sizeof(ferry_config), .flags = 2}),
          FERRY_UNSUPPORTED, "config->flags");
    const size_t impossible[] = {offsetof(ferry_options, on_finish_context),
                                 sizeof options.known + 1, SIZE_MAX - 7};
    for (size_t i = 0; i < COUNT_OF(impossible); i++) {
        options.known.size = impossible[i];
        REFUSED(ferry_barrier(child, &options.known), "must be sizeof(ferry_options)");
    }
    expect_members(child, all_ranks(size));
    OK(ferry_comm_destroy(child));
}
