#include "graphs.h"

#include "device/cuda_card.h"
#include "devices.h"
#include "sim/device.h"

#include <dlfcn.h>

typedef struct CUgraphExec_st *cu_executable;
enum { CU_CAPTURE_GLOBAL = 0 };

struct graph {
    struct sim_graph *on_sim;
    cu_graph captured;
    cu_executable executable;
    struct graph *next_put_aside;
};

static _Thread_local struct graph *put_aside;

static struct {
    cu_result (*begin_capture)(cu_stream, int mode);
    cu_result (*end_capture)(cu_stream, cu_graph *);
    cu_result (*instantiate)(cu_executable *, cu_graph, unsigned long long flags);
    cu_result (*launch)(cu_executable, cu_stream);
    cu_result (*destroy_executable)(cu_executable);
    cu_result (*destroy)(cu_graph);
} driver;

static void find_function(void *field, const char *name) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = library ? dlsym(library, name) : NULL;
    CHECK_THAT(function, "CUDA lacks %s", name);
    memcpy(field, &function, sizeof function);
}

static void load_driver(void) {
    find_function(&driver.begin_capture, "cuStreamBeginCapture_v2");
    find_function(&driver.end_capture, "cuStreamEndCapture");
    find_function(&driver.instantiate, "cuGraphInstantiateWithFlags");
    find_function(&driver.launch, "cuGraphLaunch");
    find_function(&driver.destroy_executable, "cuGraphExecDestroy");
    find_function(&driver.destroy, "cuGraphDestroy");
}

#define ON_CUDA(call)                                                                              \
    do {                                                                                           \
        struct cuda_entry entry = cuda_enter(owner->context);                                      \
        const char *reason = cuda_leave(entry, driver.call);                                       \
        CHECK_THAT(!reason, "%s: %s", #call, reason);                                              \
    } while (0)

void capture_begin(void *in_stream) {
    static pthread_once_t loaded = PTHREAD_ONCE_INIT;
    if (!is_on_cuda()) {
        sim_capture_begin(in_stream);
        return;
    }
    pthread_once(&loaded, load_driver);
    ON_CUDA(begin_capture(in_stream, CU_CAPTURE_GLOBAL));
}

struct graph *capture_end(void *in_stream) {
    struct graph *graph = allocate(sizeof *graph);
    if (!is_on_cuda()) {
        graph->on_sim = sim_capture_end(in_stream);
        return graph;
    }
    ON_CUDA(end_capture(in_stream, &graph->captured));
    ON_CUDA(instantiate(&graph->executable, graph->captured, 0));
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
    else
        ON_CUDA(launch(graph->executable, in_stream));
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
        ON_CUDA(destroy_executable(graph->executable));
        ON_CUDA(destroy(graph->captured));
    }
}
