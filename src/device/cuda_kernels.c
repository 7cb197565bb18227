/* Loads, launches and captures Ferry's kernels on CUDA. */
#include "base/numbers.h"
#include "device/cuda_card.h"
#include "device/cuda_first_use.h"
#include "plan/kernel_protocol.h"

#include <stdlib.h>
#include <string.h>

/* The driver compiles this text for the card, and keeps the result in its cache. */
__asm__(".pushsection .rodata\n"
        "kernels_ptx: .incbin \"" KERNELS_PTX "\"\n"
        ".byte 0\n"
        ".popsection");
extern const char kernels_ptx[] __attribute__((visibility("hidden")));

/* A collective's block has a lane for each strand of a slot. Messages have more blocks, of which
 * two must fit a multiprocessor if ranks on one card are all to be resident. */
static const unsigned lanes[KERNEL_NAMES] = {KERNEL_STRANDS, 256, KERNEL_MAX_RANKS};
/* The most registers with which a block of 512 lanes can be launched. */
enum { MAX_REGISTERS = 128 };

#define CUDA_TRY(call)                                                                             \
    do {                                                                                           \
        cu_result failure = (call);                                                                \
        if (failure != CU_SUCCESS)                                                                 \
            return failure;                                                                        \
    } while (0)

/* ---- Launching ---- */

static void overwrite_all(char *text, const char *old, const char *new) {
    while ((text = strstr(text, old)))
        memcpy(text, new, strlen(new)); // NOLINT(bugprone-not-null-terminated-result): mid-text
}

static cu_result compile(const struct cuda_card *card, bool for_arc, char *ptx,
                         struct cuda_module *made) {
    static const char *const names[KERNEL_NAMES] = KERNEL_ENTRIES;
    int option = CU_JIT_MOST_REGISTERS;
    void *value = (void *)MAX_REGISTERS;
    if (card->launches_early) {
        overwrite_all(ptx, ".version 7.5\n.target sm_70", ".version 7.8\n.target sm_90");
        overwrite_all(ptx, "//griddepcontrol", "  ");
    }
    if (!for_arc)
        overwrite_all(ptx, "1; //arc", "0");
    CUDA_TRY(cu.module_load(&made->module, ptx, 1, &option, &value));
    for (int name = 0; name < KERNEL_NAMES; name++)
        CUDA_TRY(cu.module_function(&made->functions[name], made->module, names[name]));
    return CU_SUCCESS;
}

static cu_result load_module(struct cuda_card *card, bool for_arc) {
    pthread_mutex_lock(&card->lock);
    cu_result result = CU_SUCCESS;
    if (!card->modules[for_arc].module) {
        char *ptx = strdup(kernels_ptx);
        result = ptx ? compile(card, for_arc, ptx, &card->modules[for_arc]) : CU_OUT_OF_MEMORY;
        free(ptx);
    }
    pthread_mutex_unlock(&card->lock);
    return result;
}

/* Loading may wait for the kernels that run, so a process that will need both modules loads both
 * now. */
static cu_result load_modules(struct cuda_card *card) {
    int generation, version;
    uint64_t path;
    CUDA_TRY(cu.device_attribute(&generation, CU_ATTRIBUTE_GENERATION, card->device));
    CUDA_TRY(cu.driver_version(&version));
    card->launches_early = generation >= 9 && version >= 12030;
    if (setting_read(SETTING_PATH, &path) == FERRY_OK && path == PATH_STEPPED)
        CUDA_TRY(load_module(card, true));
    return load_module(card, false);
}

static const char *load(void *card) {
    struct cuda_entry entry = cuda_enter(card);
    return cuda_leave(entry, load_modules(card));
}

static const char *address_of(void *card, void *host, uint64_t *address) {
    struct cuda_entry entry = cuda_enter(card);
    cu_pointer pointer = 0;
    cu_result result = cu.host_device_pointer(&pointer, host, 0);
    *address = pointer;
    return cuda_leave(entry, result);
}

static bool needs_arcs_protocols(const struct kernel_launch *launch) {
    const struct kernel_collective *collective = launch->parameters;
    return launch->name != KERNEL_FOR_MESSAGES &&
           (collective->last_step || collective->spin_limit_ms || collective->turn);
}

/* An early launch overlaps the end of the one before. And in a domain of its own, its
 * stores to the host do not hold up the fences with which other kernels end. */
static cu_result launch_part(struct cuda_card *card, cu_stream stream,
                             const struct kernel_launch *launch) {
    struct cu_launch_attribute attributes[] = {
        {.id = CU_LAUNCH_SYNC_DOMAIN, .value.number = CU_SYNC_DOMAIN_REMOTE},
        {.id = CU_LAUNCH_EARLY, .value.number = true}};
    struct cu_launch_config config = {(unsigned)launch->blocks,
                                      1,
                                      1,
                                      lanes[launch->name],
                                      1,
                                      1,
                                      0,
                                      stream,
                                      attributes,
                                      card->launches_early ? COUNT_OF(attributes) : 0};
    bool for_arc = needs_arcs_protocols(launch);
    if (for_arc)
        CUDA_TRY(load_module(card, true));
    return cu.launch(&config, card->modules[for_arc].functions[launch->name],
                     (void *[]){launch->parameters}, NULL);
}

static cu_result launch_kernel(struct cuda_card *card, cu_stream stream,
                               const struct kernel_launch *launch) {
    for (uint32_t index = 0; index < kernel_part_count(launch); index++) {
        struct kernel_launch part = kernel_part(launch, index);
        CUDA_TRY(launch_part(card, stream, &part));
    }
    return CU_SUCCESS;
}

static const char *launch(void *card, void *stream, const struct kernel_launch *launch) {
    struct cuda_entry entry = cuda_enter(card);
    bool is_locked = cuda_first_use_begin(stream, WORK_KERNEL);
    cu_result result = launch_kernel(card, stream, launch);
    cuda_first_use_end(is_locked);
    return cuda_leave(entry, result);
}

/* ---- Chains ---- */

/* How many captures may use a chain at the same time. */
enum { OPEN_CAPTURES = 8 };

/* In each graph, the chain's first launch waits for the event, and its last one records it. */
struct chain {
    cu_event event;
    unsigned captures;
    struct chain_end {
        uint64_t capture;
        cu_node last_launch, record;
    } ends[OPEN_CAPTURES];
};

static const char *chain_create(void *card, void **created) {
    struct chain *chain = calloc(1, sizeof *chain);
    if (!chain)
        return "out of memory";
    struct cuda_entry entry = cuda_enter(card);
    cu_result result = cu.event_create(&chain->event, CU_EVENT_WITHOUT_TIMING);
    if (result == CU_SUCCESS)
        *created = chain;
    else
        free(chain);
    return cuda_leave(entry, result);
}

static void chain_destroy(void *card, void *chain) {
    struct cuda_entry entry = cuda_enter(card);
    cuda_leave(entry, cu.event_destroy(((struct chain *)chain)->event));
    free(chain);
}

static const char *chain_wait(void *card, void *queue, void *chain) {
    struct cuda_entry entry = cuda_enter(card);
    return cuda_leave(entry, cu.stream_wait_event(queue, ((struct chain *)chain)->event, 0));
}

static const char *chain_extend(void *card, void *queue, void *chain) {
    struct cuda_entry entry = cuda_enter(card);
    cu_event event = ((struct chain *)chain)->event;
    cu_result result = cu.stream_wait_event(queue, event, 0);
    return cuda_leave(entry, result == CU_SUCCESS ? cu.event_record(event, queue) : result);
}

static const char *chain_query(void *card, void *chain, bool *done) {
    return cuda_event_query(card, ((struct chain *)chain)->event, done);
}

/* ---- Capturing ---- */

/* The nodes that a capturing stream's next work would follow. */
struct frontier {
    uint64_t capture;
    cu_graph graph;
    const cu_node *nodes; /* valid until the next call on the stream */
    size_t count;
};

static cu_result find_frontier(cu_stream stream, struct frontier *frontier) {
    int status = CU_NOT_CAPTURING;
    cu_result result = cu.capture_info(stream, &status, &frontier->capture, &frontier->graph,
                                       &frontier->nodes, &frontier->count);
    if (status != CU_CAPTURING)
        *frontier = (struct frontier){0};
    return result;
}

static const char *capture_of(void *card, void *stream, uint64_t *capture) {
    struct cuda_entry entry = cuda_enter(card);
    struct frontier frontier;
    cu_result result = find_frontier(stream, &frontier);
    *capture = frontier.capture;
    return cuda_leave(entry, result);
}

static struct chain_end *end_in(struct chain *chain, uint64_t capture) {
    for (unsigned at = 0; at < MIN(chain->captures, OPEN_CAPTURES); at++)
        if (chain->ends[at].capture == capture)
            return &chain->ends[at];
    struct chain_end *end = &chain->ends[chain->captures++ % OPEN_CAPTURES];
    *end = (struct chain_end){.capture = capture};
    return end;
}

static cu_result follow_chain(cu_stream stream, struct chain *chain) {
    struct frontier now;
    CUDA_TRY(find_frontier(stream, &now));
    cu_node before = end_in(chain, now.capture)->last_launch;
    if (before)
        return cu.capture_dependencies(stream, &before, 1, CU_ADD_DEPENDENCIES);
    CUDA_TRY(cu.graph_add_wait(&before, now.graph, now.nodes, now.count, chain->event));
    return cu.capture_dependencies(stream, &before, 1, CU_SET_DEPENDENCIES);
}

/* The one node that records the event moves along. One for each launch would slow replays down. */
static cu_result extend_chain(const struct frontier *launched, struct chain *chain) {
    struct chain_end *end = end_in(chain, launched->capture);
    cu_node before = end->last_launch;
    end->last_launch = launched->nodes[0];
    if (!before)
        return cu.graph_add_record(&end->record, launched->graph, launched->nodes, 1, chain->event);
    CUDA_TRY(cu.graph_remove_edges(launched->graph, &before, &end->record, 1));
    return cu.graph_add_edges(launched->graph, launched->nodes, &end->record, 1);
}

static cu_result capture_in_chains(struct cuda_card *card, cu_stream stream,
                                   const struct kernel_launch *launch, void *const *chains,
                                   int chain_count) {
    struct frontier launched;
    for (int i = 0; i < chain_count; i++)
        CUDA_TRY(follow_chain(stream, chains[i]));
    CUDA_TRY(launch_kernel(card, stream, launch));
    CUDA_TRY(find_frontier(stream, &launched));
    if (launched.count == 0) /* another thread has broken the capture */
        return CU_CAPTURE_INVALIDATED;
    for (int i = 0; i < chain_count; i++)
        CUDA_TRY(extend_chain(&launched, chains[i]));
    return CU_SUCCESS;
}

/* Putting the stream's frontier back leaves the launch on a branch of its own. */
static const char *capture(void *card, void *stream, const struct kernel_launch *launch,
                           void *const *chains, int chain_count, void **events, int event_count) {
    struct cuda_entry entry = cuda_enter(card);
    struct frontier before;
    const char *reason = cuda_reason(find_frontier(stream, &before));
    cu_node *nodes = reason ? NULL : calloc(before.count + 1, sizeof(cu_node));
    if (!reason && !nodes)
        reason = "out of memory";
    if (!reason && before.count)
        memcpy(nodes, before.nodes, before.count * sizeof(cu_node));
    if (!reason)
        reason = cuda_reason(capture_in_chains(card, stream, launch, chains, chain_count));
    for (int i = 0; i < event_count && !reason; i++)
        reason = cuda_event_record(card, stream, &events[i]);
    if (!reason && !launch->is_joined)
        reason = cuda_reason(cu.capture_dependencies(stream, before.count ? nodes : NULL,
                                                     before.count, CU_SET_DEPENDENCIES));
    free(nodes);
    cuda_leave(entry, CU_SUCCESS);
    return reason;
}

/* The event belongs to its capture until that ends. If another thread's capture took it over
 * meanwhile, the driver would corrupt its own memory, so it does not become a spare. */
static void release_captured(void *card, void *event) {
    struct cuda_entry entry = cuda_enter(card);
    cuda_leave(entry, cu.event_destroy(event));
}

const struct kernel_ops cuda_kernel_ops = {load,
                                           address_of,
                                           launch,
                                           chain_create,
                                           chain_destroy,
                                           chain_wait,
                                           chain_extend,
                                           chain_query,
                                           capture_of,
                                           capture,
                                           .release_captured = release_captured};
