#include "ranks.h"

#include <stdatomic.h>

#define SUM_BYTES (SUM_COUNT * sizeof(int32_t))

ze_result_t create_module(int card, const uint32_t *magic, ze_module_handle_t *module) {
    ze_module_desc_t wanted = {.stype = ZE_STRUCTURE_TYPE_MODULE_DESC,
                               .format = ZE_MODULE_FORMAT_IL_SPIRV,
                               .inputSize = sizeof *magic,
                               .pInputModule = (const uint8_t *)magic};
    return zeModuleCreate(rig.context, rig.cards[card], &wanted, module, NULL);
}

ze_result_t allocate_host(ze_context_handle_t context, const void *extension, size_t bytes,
                          void *memory) {
    ze_host_mem_alloc_desc_t wanted = {ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC, extension, 0};
    return zeMemAllocHost(context, &wanted, bytes, 0, memory);
}

static ze_kernel_handle_t create_kernel(ze_module_handle_t module, const char *name,
                                        ze_kernel_indirect_access_flags_t access) {
    ze_kernel_desc_t named = {.stype = ZE_STRUCTURE_TYPE_KERNEL_DESC, .pKernelName = name};
    ze_kernel_handle_t kernel;
    ZE(zeKernelCreate(module, &named, &kernel));
    ZE(zeKernelSetGroupSize(kernel, 256, 1, 1));
    ZE(zeKernelSetIndirectAccess(kernel, access));
    return kernel;
}

struct rank open_rank_with(struct sum sum, ze_kernel_indirect_access_flags_t access) {
    struct rank rank = {sum, .list = create_list(sum.rank)};
    ze_device_handle_t card = rig.cards[sum.rank];
    rank.sum.bytes = SUM_BYTES;
    rank.sum.input = allocate_on(card, SUM_BYTES);
    rank.sum.output = allocate_on(card, SUM_BYTES);
    rank.sum.state = (struct kernel_state *)allocate_on(card, sizeof *sum.state);
    ZE(allocate_host(rig.context, NULL, SUM_BYTES, &rank.staged));
    ZE(create_module(sum.rank, &spirv_magic, &rank.module));
    rank.kernel = create_kernel(rank.module, "ferry_collective", access);
    rank.meeting = create_kernel(rank.module, "ferry_meeting", access);
    return rank;
}

struct rank open_rank(struct sum sum) {
    return open_rank_with(sum, ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST |
                                   ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE);
}

void close_rank(const struct rank *rank) {
    ZE(zeKernelDestroy(rank->kernel));
    ZE(zeKernelDestroy(rank->meeting));
    ZE(zeModuleDestroy(rank->module));
    ZE(zeCommandListDestroy(rank->list));
    void *memory[] = {(void *)rank->sum.input, rank->sum.output, rank->sum.state, rank->staged};
    for (size_t i = 0; i < COUNT_OF(memory); i++)
        ZE(zeMemFree(rig.context, memory[i]));
}

void append_upload(const struct rank *rank, ze_command_list_handle_t list) {
    ZE(zeCommandListAppendMemoryCopy(list, (void *)rank->sum.input, rank->staged, SUM_BYTES, NULL,
                                     0, NULL));
}

static void append_launch(ze_command_list_handle_t list, ze_kernel_handle_t kernel, uint32_t blocks,
                          const struct kernel_collective *argument) {
    ze_group_count_t groups = {blocks, 1, 1};
    ZE(zeKernelSetArgumentValue(kernel, 0, sizeof *argument, argument));
    ZE(zeCommandListAppendLaunchKernel(list, kernel, &groups, NULL, 0, NULL));
}

void append_sum(const struct rank *rank, ze_command_list_handle_t list) {
    struct kernel_collective argument;
    uint32_t blocks = plan_sum(&rank->sum, &argument);
    for (; argument.step <= argument.last_step; argument.step++) {
        append_launch(list, rank->kernel, blocks, &argument);
        if (argument.step < argument.last_step)
            append_launch(list, rank->meeting, 1, &argument);
    }
}

void append_download(const struct rank *rank, ze_command_list_handle_t list) {
    ZE(zeCommandListAppendMemoryCopy(list, rank->staged, rank->sum.output, SUM_BYTES, NULL, 0,
                                     NULL));
}

static uint32_t input_at(int rank, int round, uint64_t position) {
    return (uint32_t)scramble(position << 32 | (uint64_t)round << 1 | (uint64_t)rank);
}

void stage_input(const struct rank *rank, int round) {
    for (size_t i = 0; i < SUM_COUNT; i++)
        rank->staged[i] = (int32_t)input_at(rank->sum.rank, round, i);
}

void start_sum(const struct rank *rank, int round) {
    stage_input(rank, round);
    append_upload(rank, rank->list);
    append_sum(rank, rank->list);
    append_download(rank, rank->list);
}

bool has_right_sum(const struct rank *rank, int round) {
    ZE(zeCommandListHostSynchronize(rank->list, UINT64_MAX));
    for (size_t i = 0; i < SUM_COUNT; i++) {
        uint32_t other = rank->sum.size > 1 ? input_at(1, round, i) : 0;
        if ((uint32_t)rank->staged[i] != input_at(0, round, i) + other)
            return false;
    }
    return true;
}

static struct kernel_report *report_of(const struct rank *rank) {
    return &rank->sum.mailboxes[rank->sum.rank].start.report;
}

void await_stall(const struct rank *rank) {
    while (!atomic_load((_Atomic uint64_t *)&report_of(rank)->stalls[0][!rank->sum.rank]))
        usleep(100);
}

void abort_sum(const struct rank *rank) {
    atomic_store((_Atomic uint64_t *)&report_of(rank)->control.word, KERNEL_ABORT);
    ZE(zeCommandListHostSynchronize(rank->list, UINT64_MAX));
}
