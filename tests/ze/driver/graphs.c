#include "graphs.h"

#include "cards.h"
#include "faults.h"

#include <stdlib.h>

enum { MAX_BRANCHES = 32 };

struct graph {
    struct object object;
    uint64_t id;
    struct recording recording;
    /* The lists that record. The first is the one that began, and the others have forked. */
    struct branch {
        struct list *list;
        /* The number of its latest step, and the latest of each branch that it has waited for. */
        uint64_t latest, awaited[MAX_BRANCHES];
    } branches[MAX_BRANCHES];
    uint32_t branch_count;
    uint64_t steps;
    bool has_ended, has_unjoined_forks;
    struct callback {
        struct callback *next;
        zex_mem_graph_free_callback_fn_t function;
        void *argument;
    } * callbacks;
};

struct executable {
    struct object object;
    const struct card *card;
    struct recording recording;
};

/* ---- Recording ---- */

static void add_branch(struct graph *graph, struct list *list) {
    REQUIRE(graph->branch_count < MAX_BRANCHES, "a graph has more than %d lists", MAX_BRANCHES);
    graph->branches[graph->branch_count++].list = list;
    list->graph = graph;
}

ze_result_t follow_forks(struct list *list, const struct step *step) {
    for (uint32_t i = 0; list->immediate && i < step->wait_count; i++) {
        const struct event *event = object_from(step->waits[i], EVENT);
        struct graph *graph = event->captured.graph;
        if (graph && !list->graph)
            add_branch(graph, list);
        if (graph && graph != list->graph)
            return ZE_RESULT_ERROR_GRAPH_CAPTURE_MERGE_ATTEMPT;
    }
    return ZE_RESULT_SUCCESS;
}

static bool has_work(const struct step *step) {
    const struct command *command = &step->command;
    return command->copy.bytes || command->launch || command->host_function;
}

/* The order of recording stands in for the graph's own counter-based events, so a replay leaves
 * them alone. A wait for one from outside keeps the position that the event names now. */
void capture_step(struct list *list, const struct step *step) {
    struct graph *graph = list->graph;
    struct branch *branch = graph->branches;
    while (branch->list != list)
        branch++;
    struct step wait = {.ordinal = step->ordinal};
    for (uint32_t i = 0; i < step->wait_count; i++) {
        struct event *event = step->waits[i];
        uint64_t *awaited = &branch->awaited[event->captured.branch];
        if (event->captured.graph && *awaited < event->captured.step)
            *awaited = event->captured.step;
        wait.command = event->counter_based ? (struct command){.awaited_ticket = event->ticket}
                                            : (struct command){.awaited_event = event};
        if (!event->captured.graph)
            record_step(&graph->recording, &wait);
    }
    struct step *kept = record_step(&graph->recording, step);
    kept->wait_count = 0;
    if (has_work(step) || step->wait_count)
        branch->latest = ++graph->steps;
    if (!step->signal)
        return;
    step->signal->captured =
        (struct capture_point){graph, (uint32_t)(branch - graph->branches), branch->latest};
    if (step->signal->counter_based)
        kept->signal = NULL;
}

/* A fork is joined if a branch that began before it has waited for its last step. */
static bool is_joined(const struct graph *graph, uint32_t fork) {
    for (uint32_t other = 0; other < fork; other++)
        if (graph->branches[other].awaited[fork] == graph->branches[fork].latest)
            return true;
    return false;
}

static void stop_recording(struct graph *graph) {
    for (uint32_t i = 0; i < graph->branch_count; i++) {
        graph->branches[i].list->graph = NULL;
        graph->has_unjoined_forks |= i > 0 && !is_joined(graph, i);
    }
    for (struct object *object = objects_of(EVENT); object; object = object->next)
        if (((struct event *)object)->captured.graph == graph)
            ((struct event *)object)->captured = (struct capture_point){0};
    graph->has_ended = true;
}

static ze_result_t create_in(struct object *context, struct graph **created) {
    static uint64_t graphs_made;
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY));
    *created = object_create(GRAPH, sizeof **created, context);
    (*created)->id = ++graphs_made;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t create(ze_context_handle_t context, const void *next,
                          ze_graph_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    return create_in(object_from(context, CONTEXT), (struct graph **)handle);
}

/* Makes a graph if it is given none. */
static ze_result_t begin_into(ze_command_list_handle_t list_handle, ze_graph_handle_t handle,
                              const void *next) {
    LOCK_UNTIL_RETURN();
    struct list *list = object_from(list_handle, LIST);
    struct graph *graph = handle ? object_from(handle, GRAPH) : NULL;
    if (!list->immediate || list->graph || (graph && graph->branch_count))
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    if (!graph)
        TRY(create_in(list->object.owner, &graph));
    add_branch(graph, list);
    return ZE_RESULT_SUCCESS;
}

static ze_result_t begin(ze_command_list_handle_t list, const void *next) {
    return begin_into(list, NULL, next);
}

static ze_result_t end(ze_command_list_handle_t list_handle, const void *next,
                       ze_graph_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    struct list *list = object_from(list_handle, LIST);
    struct graph *graph = list->graph;
    if (!graph)
        return ZE_RESULT_ERROR_COMMAND_LIST_NOT_CAPTURING;
    REQUIRE(graph->branches[0].list == list, "a recording is ended on a list that forked from it");
    stop_recording(graph);
    if (handle)
        *handle = (ze_graph_handle_t)graph;
    return graph->has_unjoined_forks ? ZE_RESULT_ERROR_GRAPH_UNJOINED_FORKS : ZE_RESULT_SUCCESS;
}

/* ---- Queries ---- */

static ze_result_t get_graph(ze_command_list_handle_t list, ze_graph_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    *handle = (ze_graph_handle_t)((const struct list *)object_from(list, LIST))->graph;
    return *handle ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_COMMAND_LIST_NOT_CAPTURING;
}

static ze_result_t is_recording(ze_command_list_handle_t list) {
    ze_graph_handle_t graph;
    get_graph(list, &graph);
    return graph ? ZE_RESULT_QUERY_TRUE : ZE_RESULT_QUERY_FALSE;
}

static ze_result_t is_empty(ze_graph_handle_t handle) {
    LOCK_UNTIL_RETURN();
    const struct graph *graph = object_from(handle, GRAPH);
    if (graph->has_unjoined_forks)
        return ZE_RESULT_ERROR_INVALID_GRAPH;
    return graph->recording.first ? ZE_RESULT_QUERY_FALSE : ZE_RESULT_QUERY_TRUE;
}

ze_result_t get_graph_id(ze_graph_handle_t handle, uint64_t *id) {
    LOCK_UNTIL_RETURN();
    *id = ((const struct graph *)object_from(handle, GRAPH))->id;
    return ZE_RESULT_SUCCESS;
}

/* ---- Replays ---- */

static ze_result_t instantiate(ze_graph_handle_t graph_handle, const void *next,
                               ze_executable_graph_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    const struct graph *graph = object_from(graph_handle, GRAPH);
    if (!graph->has_ended)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    if (graph->has_unjoined_forks)
        return ZE_RESULT_ERROR_INVALID_GRAPH;
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    struct executable *executable =
        object_create(EXECUTABLE_GRAPH, sizeof *executable, graph->object.owner);
    executable->card = graph->branches[0].list->stream.card;
    for (const struct step *step = NULL; (step = next_step(&graph->recording, step));)
        record_step(&executable->recording, step);
    *handle = (ze_executable_graph_handle_t)executable;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t replay(ze_command_list_handle_t list_handle, ze_executable_graph_handle_t handle,
                          const void *next, ze_event_handle_t signal, uint32_t wait_count,
                          ze_event_handle_t *waits) {
    LOCK_UNTIL_RETURN();
    struct list *list = object_from(list_handle, LIST);
    const struct executable *executable = object_from(handle, EXECUTABLE_GRAPH);
    REQUIRE(executable->card == list->stream.card, "a graph is replayed on another card");
    struct step last;
    TRY(begin_batch(list, (struct append_events){signal, wait_count, waits}, &last));
    for (const struct step *step = NULL; (step = next_step(&executable->recording, step));)
        place_step(list, step);
    place_step(list, &last);
    return ZE_RESULT_SUCCESS;
}

/* ---- Destruction ---- */

static ze_result_t add_callback(ze_graph_handle_t handle, zex_mem_graph_free_callback_fn_t function,
                                void *argument, const void *next) {
    LOCK_UNTIL_RETURN();
    struct graph *graph = object_from(handle, GRAPH);
    struct callback callback = {graph->callbacks, function, argument};
    graph->callbacks = duplicate(&callback, sizeof callback);
    return ZE_RESULT_SUCCESS;
}

static struct callback *destroy_but_for_callbacks(ze_graph_handle_t handle) {
    LOCK_UNTIL_RETURN();
    struct graph *graph = object_from(handle, GRAPH);
    if (!graph->has_ended)
        stop_recording(graph);
    clear_recording(&graph->recording);
    object_destroy(&graph->object);
    return graph->callbacks;
}

/* A callback may call the driver, so it runs without the lock. */
static ze_result_t destroy(ze_graph_handle_t handle) {
    for (struct callback *next = destroy_but_for_callbacks(handle), *due; (due = next); free(due)) {
        next = due->next;
        due->function(due->argument);
    }
    return ZE_RESULT_SUCCESS;
}

static ze_result_t destroy_executable(ze_executable_graph_handle_t handle) {
    LOCK_UNTIL_RETURN();
    struct executable *executable = object_from(handle, EXECUTABLE_GRAPH);
    clear_recording(&executable->recording);
    object_destroy(&executable->object);
    return ZE_RESULT_SUCCESS;
}

void set_graph_calls(ze_command_list_dditable_t *table) {
    table->pfnBeginGraphCaptureExt = begin;
    table->pfnBeginCaptureIntoGraphExt = begin_into;
    table->pfnEndGraphCaptureExt = end;
    table->pfnIsGraphCaptureEnabledExt = is_recording;
    table->pfnGetGraphExt = get_graph;
    table->pfnAppendGraphExt = replay;
}

ze_result_t zeGetGraphProcAddrTable(ze_api_version_t version, ze_graph_dditable_t *table) {
    table->pfnCreateExt = create;
    table->pfnInstantiateExt = instantiate;
    table->pfnIsEmptyExt = is_empty;
    table->pfnSetDestructionCallbackExt = add_callback;
    table->pfnDestroyExt = destroy;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetExecutableGraphProcAddrTable(ze_api_version_t version,
                                              ze_executable_graph_dditable_t *table) {
    table->pfnDestroyExt = destroy_executable;
    return ZE_RESULT_SUCCESS;
}
