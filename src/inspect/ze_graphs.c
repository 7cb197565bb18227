/* Captures and replays on Level Zero. A graph is a regular command list, as in SYCL's graphs. */
#include "inspect/graphs.h"

#include "device/device.h"
#include "device/idle.h"
#include "device/ze_cards.h"

static void destroy(ferry_device *device, void *graph) {
    (void)device;
    ze.zeCommandListDestroy(graph);
}

static ferry_result capture(ferry_device *device, void *stream, graph_work *queue_work,
                            void *context, void **graph) {
    (void)stream;
    const struct ze_open_card *open = device->inner->context;
    if (!ze.zeCommandListImmediateAppendCommandListsExp || !ze.zeCommandListIsImmediate)
        return fail(FERRY_UNSUPPORTED, "the Level Zero loader is too old to replay a command list");
    struct ze_command_list_desc desc = {.stype = L0_STRUCTURE_TYPE_COMMAND_LIST_DESC,
                                        .commandQueueGroupOrdinal =
                                            (uint32_t)__builtin_ctz(open->compute_ordinals)};
    ze_command_list list;
    TRY(device_result("making a graph", ZE_CALL(zeCommandListCreate, open->context,
                                                open->card.device, &desc, &list)));
    ferry_result result = queue_work(context, list);
    if (result == FERRY_OK)
        result = device_result("making a graph", ZE_CALL(zeCommandListClose, list));
    if (result == FERRY_OK)
        *graph = list;
    else
        destroy(device, list);
    return result;
}

static ferry_result replay(ferry_device *device, void *stream, void *graph) {
    (void)device;
    ze_command_list list = graph;
    const char *reason =
        ZE_CALL(zeCommandListImmediateAppendCommandListsExp, stream, 1, &list, NULL, 0, NULL);
    idle_note_work();
    return device_result("replaying a graph", reason);
}

const struct graph_ops ze_graph_ops = {capture, replay, destroy};
