/* Scenarios with regular lists and the driver's own graphs. tests/ze/sycl_graphs.cpp has those that
 * go through SYCL. */
#include "ranks.h"

static struct rank open_lone_rank(void) {
    struct sum sum = {.size = 1};
    ZE(allocate_host(rig.context, NULL, MAILBOXES_BYTES, &sum.mailboxes));
    return open_rank(sum);
}

static void close_lone_rank(const struct rank *rank) {
    close_rank(rank);
    ZE(zeMemFree(rig.context, rank->sum.mailboxes));
}

static ze_command_list_handle_t record_sum(const struct rank *rank) {
    ze_command_list_desc_t wanted = {.stype = ZE_STRUCTURE_TYPE_COMMAND_LIST_DESC,
                                     .flags = ZE_COMMAND_LIST_FLAG_IN_ORDER};
    ze_command_list_handle_t list;
    ZE(zeCommandListCreate(rig.context, rig.cards[0], &wanted, &list));
    append_upload(rank, list);
    append_sum(rank, list);
    append_download(rank, list);
    return list;
}

static void run_on(const struct rank *rank, ze_command_list_handle_t regular) {
    ZE(zeCommandListImmediateAppendCommandListsExp(rank->list, 1, &regular, NULL, 0, NULL));
}

static uint64_t rounds_ended(const struct rank *rank) {
    ZE(zeCommandListHostSynchronize(rank->list, UINT64_MAX));
    uint64_t ended = rank->sum.mailboxes->start.report.ended.word;
    return ended ? ended + 1 - KERNEL_FIRST_ROUND : 0;
}

static void a_regular_list_runs_until_it_is_reset(void) {
    struct rank rank = open_lone_rank();
    ze_command_list_handle_t regular = record_sum(&rank);
    ze_bool_t is_immediate;
    ZE(zeCommandListIsImmediate(regular, &is_immediate));
    CHECK(!is_immediate);
    ZE(zeCommandListClose(regular));
    for (int round = 0; round < 3; round++) {
        stage_input(&rank, round);
        run_on(&rank, regular);
        CHECK(has_right_sum(&rank, round));
    }
    ZE(zeCommandListReset(regular));
    ZE(zeCommandListClose(regular));
    run_on(&rank, regular);
    CHECK(rounds_ended(&rank) == 3);
    ZE(zeCommandListDestroy(regular));
    close_lone_rank(&rank);
}

static void count_call(void *calls) {
    ++*(int *)calls;
}

static void a_graph_keeps_all_but_a_wait_on_memory(void) {
    ze_result_t (*wait_on_memory)(ze_command_list_handle_t, const uint32_t *, void *, uint32_t,
                                  ze_event_handle_t);
    ZE(zeDriverGetExtensionFunctionAddress(rig.driver, "zexCommandListAppendWaitOnMemory",
                                           (void **)&wait_on_memory));
    static const uint32_t until_equal[2] = {1};
    _Atomic uint32_t *word = (_Atomic uint32_t *)rig.host;
    struct rank rank = open_lone_rank();
    int calls = 0;
    ZE(zeCommandListBeginGraphCaptureExt(rank.list, NULL));
    GIVES(zeCommandListIsGraphCaptureEnabledExt(rank.list), ZE_RESULT_QUERY_TRUE);
    GIVES(zeCommandListHostSynchronize(rank.list, 0), ZE_RESULT_ERROR_GRAPH_CAPTURE_UNSUPPORTED);
    ZE(wait_on_memory(rank.list, until_equal, rig.host, 1, NULL));
    ZE(zeCommandListAppendWaitOnEvents(rank.list, 1, &rig.event));
    append_sum(&rank, rank.list);
    ZE(zeCommandListAppendHostFunction(rank.list, count_call, &calls, NULL, NULL, 0, NULL));
    ze_graph_handle_t graph;
    ZE(zeCommandListEndGraphCaptureExt(rank.list, NULL, &graph));
    GIVES(zeCommandListIsGraphCaptureEnabledExt(rank.list), ZE_RESULT_QUERY_FALSE);

    GIVES(zeCommandListHostSynchronize(rank.list, 10 * MILLISECOND), ZE_RESULT_NOT_READY);
    *word = 1;
    CHECK(rounds_ended(&rank) == 0 && calls == 0);
    *word = 0;

    ze_executable_graph_handle_t executable;
    ZE(zeGraphInstantiateExt(graph, NULL, &executable));
    for (int round = 0; round < 2; round++)
        ZE(zeCommandListAppendGraphExt(rank.list, executable, NULL, NULL, 0, NULL));
    GIVES(zeCommandListHostSynchronize(rank.list, 10 * MILLISECOND), ZE_RESULT_NOT_READY);
    ZE(zeEventHostSignal(rig.event));
    CHECK(rounds_ended(&rank) == 2 && calls == 2);
    ZE(zeExecutableGraphDestroyExt(executable));
    ZE(zeGraphDestroyExt(graph));
    close_lone_rank(&rank);
}

static void a_fork_must_be_joined(void) {
    ze_command_list_handle_t first = create_list(0);
    ze_graph_handle_t graph;
    ZE(zeCommandListBeginGraphCaptureExt(first, NULL));
    ZE(zeCommandListAppendSignalEvent(first, rig.event));
    ZE(zeCommandListAppendMemoryCopy(rig.list, rig.host, rig.device, LARGE, NULL, 1, &rig.event));
    GIVES(zeCommandListIsGraphCaptureEnabledExt(rig.list), ZE_RESULT_QUERY_TRUE);
    GIVES(zeCommandListEndGraphCaptureExt(first, NULL, &graph),
          ZE_RESULT_ERROR_GRAPH_UNJOINED_FORKS);
    ZE(zeGraphDestroyExt(graph));
    ZE(zeCommandListDestroy(first));
}

/* ---- Misuses ---- */

static void run_open_list(void) {
    struct rank rank = open_lone_rank();
    run_on(&rank, record_sum(&rank));
}

static void replay_destroyed_kernel(void) {
    struct rank rank = open_lone_rank();
    ze_command_list_handle_t regular = record_sum(&rank);
    ZE(zeCommandListClose(regular));
    ZE(zeKernelDestroy(rank.kernel));
    run_on(&rank, regular);
}

static void reset_busy_list(void) {
    struct rank rank = open_lone_rank();
    ze_command_list_handle_t regular = record_sum(&rank);
    ZE(zeCommandListClose(regular));
    rig.hold(true);
    run_on(&rank, regular);
    zeCommandListReset(regular);
}

const struct scenario replay_scenarios[] = {
    {"a_regular_list_runs_until_it_is_reset", a_regular_list_runs_until_it_is_reset},
    {"a_graph_keeps_all_but_a_wait_on_memory", a_graph_keeps_all_but_a_wait_on_memory},
    {"a_fork_must_be_joined", a_fork_must_be_joined},
    {"run_open_list", run_open_list},
    {"replay_destroyed_kernel", replay_destroyed_kernel},
    {"reset_busy_list", reset_busy_list},
    {0},
};
