#include "graphs.h"

#include "device/cuda_card.h"
#include "devices.h"
#include "sim/device.h"

#include <dlfcn.h>

enum { CU_CAPTURE_GLOBAL = 0 };

struct graph {
    struct sim_graph *on_sim;
    cu_graph captured;
    cu_replay replay;
    void *recorded, *executable; /* on Level Zero */
    struct graph *next_put_aside;
};

static _Thread_local struct graph *put_aside;

#define ON_CUDA(call)                                                                              \
    do {                                                                                           \
        struct cuda_entry entry = cuda_enter(owner->context);                                      \
        const char *reason = cuda_leave(entry, cu.call);                                           \
        CHECK_THAT(!reason, "%s: %s", #call, reason);                                              \
    } while (0)

/* Ferry itself makes none of the calls of the driver's own graphs, so it does not declare them. */
static void on_ze(const char *name, void *first, void *second, void *third) {
    uint32_t (*function)(void *, void *, void *, void *, uint32_t, void *) =
        dlsym(dlopen("libze_loader.so.1", RTLD_NOW | RTLD_NOLOAD), name);
    CHECK_THAT(function && function(first, second, third, NULL, 0, NULL) == 0, "%s", name);
}

void capture_begin(void *in_stream) {
    if (is_on_cuda())
        ON_CUDA(capture_begin(in_stream, CU_CAPTURE_GLOBAL));
    else if (is_on_ze_kernels())
        on_ze("zeCommandListBeginGraphCaptureExt", in_stream, NULL, NULL);
    else
        sim_capture_begin(in_stream);
}

/* Instantiating a graph can wait for another thread's spinning kernel, which would wait for this
 * rank. So ranks that are threads pause here for the others, if those capture too. */
static void await_other_graphs(void) {
    static atomic_int arrivals;
    int all = (atomic_fetch_add(&arrivals, 1) / size + 1) * size, seen;
    for (int64_t waited = 0; (seen = atomic_load(&arrivals)) < all; waited += nap_and_count(waited))
        if (waited > SECOND)
            atomic_compare_exchange_strong(&arrivals, &seen, all);
}

struct graph *capture_end(void *in_stream) {
    struct graph *graph = allocate(sizeof *graph);
    if (is_on_ze_kernels()) {
        on_ze("zeCommandListEndGraphCaptureExt", in_stream, NULL, &graph->recorded);
        on_ze("zeGraphInstantiateExt", graph->recorded, NULL, &graph->executable);
        return graph;
    }
    if (!is_on_cuda()) {
        graph->on_sim = sim_capture_end(in_stream);
        return graph;
    }
    ON_CUDA(capture_end(in_stream, &graph->captured));
    ON_CUDA(replay_create(&graph->replay, graph->captured, 0));
    /* Left to the first replay, the upload could wait for another rank's spinning kernel. */
    ON_CUDA(replay_upload(graph->replay, in_stream));
    if (ranks_are_threads)
        await_other_graphs();
    return graph;
}

struct graph *graph_of_sum(struct buffer buffer, ferry_comm *on) {
    capture_begin(stream);
    OK(call_even(KIND_ALL_REDUCE, buffer.at, buffer.at, buffer.count, 0, on, BLOCKING));
    return capture_end(stream);
}

void graph_launch(struct graph *graph, void *in_stream) {
    if (graph->on_sim)
        sim_graph_launch(graph->on_sim, in_stream);
    else if (graph->executable)
        on_ze("zeCommandListAppendGraphExt", in_stream, graph->executable, NULL);
    else
        ON_CUDA(replay_launch(graph->replay, in_stream));
}

void graph_destroy(struct graph *graph) {
    if (!graph)
        return;
    graph->next_put_aside = put_aside;
    put_aside = graph;
    if (!frees_must_wait())
        graphs_release();
}

void graphs_release(void) {
    for (struct graph *graph; (graph = put_aside); free(graph)) {
        put_aside = graph->next_put_aside;
        if (graph->on_sim) {
            sim_graph_destroy(graph->on_sim);
            continue;
        }
        if (graph->executable) {
            on_ze("zeExecutableGraphDestroyExt", graph->executable, NULL, NULL);
            on_ze("zeGraphDestroyExt", graph->recorded, NULL, NULL);
            continue;
        }
        ON_CUDA(replay_destroy(graph->replay));
        ON_CUDA(graph_destroy(graph->captured));
    }
}
