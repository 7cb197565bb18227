#include "capture.h"

#include "check.h"
#include "device.h"
#include "faults.h"

#include <pthread.h>

enum { MAX_OPEN_CAPTURES = 64 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t captures_begun;
static struct open_capture {
    uint64_t number; /* 0 for a free place */
    struct sim_graph *graph;
} open_captures[MAX_OPEN_CAPTURES];

/* The caller holds the lock. */
static struct open_capture *find_capture(uint64_t number) {
    for (int i = 0; i < MAX_OPEN_CAPTURES; i++)
        if (open_captures[i].number == number)
            return &open_captures[i];
    return NULL;
}

/* Returns NULL if that capture has ended. */
static struct sim_graph *graph_of(uint64_t capture) {
    if (!capture)
        return NULL;
    pthread_mutex_lock(&lock);
    const struct open_capture *found = find_capture(capture);
    struct sim_graph *graph = found ? found->graph : NULL;
    pthread_mutex_unlock(&lock);
    return graph;
}

bool queue_is_capturing(const struct sim_queue *queue) {
    return graph_of(queue->capture) != NULL;
}

void sim_capture_begin(void *stream) {
    struct sim_queue *queue = stream;
    CHECK(!queue_is_capturing(queue));
    pthread_mutex_lock(&lock);
    struct open_capture *place = find_capture(0);
    CHECK(place);
    *place = (struct open_capture){++captures_begun, graph_create()};
    queue->capture = place->number;
    queue->node = 0;
    pthread_mutex_unlock(&lock);
}

struct sim_graph *sim_capture_end(void *stream) {
    const struct sim_queue *queue = stream;
    struct sim_graph *graph = graph_of(queue->capture);
    CHECK(graph);
    pthread_mutex_lock(&lock);
    find_capture(queue->capture)->number = 0;
    pthread_mutex_unlock(&lock);
    graph_finish(graph);
    return graph;
}

static const char *capture_wait(struct sim_queue *queue, const struct event *event) {
    struct sim_graph *graph = graph_of(event->capture);
    if (!graph || (queue_is_capturing(queue) && queue->capture != event->capture))
        return "an event has crossed the border of a capture";
    int joint = graph_add(graph, (struct command){.kind = NOTHING}, event->node);
    if (queue->capture == event->capture)
        graph_add_edge(graph, queue->node, joint);
    queue->capture = event->capture;
    queue->node = joint;
    return NULL;
}

static void stand_for(struct event *event, uint64_t capture, int node) {
    event->capture = capture;
    event->node = node;
}

const char *queue_submit(struct sim_queue *queue, struct command command) {
    const char *failure = enter_driver();
    struct sim_graph *graph = graph_of(queue->capture);
    if (command.kind == WAIT_EVENT && (graph || command.event->capture))
        return capture_wait(queue, command.event);
    if (!graph)
        ring_submit(queue->ring, command);
    else if (command.kind == SIGNAL_EVENT)
        stand_for(command.event, queue->capture, queue->node);
    else
        queue->node = graph_add(graph, command, queue->node);
    return failure;
}

int queue_capture_branch(struct sim_queue *queue, struct command launch, void *const *chains,
                         int chain_count, void *const *events, int event_count) {
    struct sim_graph *graph = graph_of(queue->capture);
    CHECK_THAT(graph, "the stream is not capturing");
    int node = graph_add(graph, launch, queue->node);
    for (int i = 0; i < chain_count; i++)
        graph_extend_chain(graph, chains[i], node);
    for (int i = 0; i < event_count; i++)
        stand_for(events[i], queue->capture, node);
    return node;
}
