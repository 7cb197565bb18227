#include "graph.h"

#include "check.h"
#include "device.h"
#include "faults.h"

#include <pthread.h>

enum { MAX_NODES = 4096, MAX_EDGES = 4 * MAX_NODES, MAX_CHAINS = 64 };

struct sim_graph {
    atomic_int references; /* the program's, and one for each replay */
    int node_count, edge_count, chain_count;
    struct node {
        struct command command;
        int predecessors;
        int first_edge; /* 0 ends a list of edges */
    } nodes[MAX_NODES];
    struct edge {
        int after, next;
    } edges[MAX_EDGES];
    struct chain_nodes {
        struct chain *chain;
        int wait, last_launch, signal;
    } chains[MAX_CHAINS];
};

/* Replays take their places in chains under this lock. */
static pthread_mutex_t chains_lock = PTHREAD_MUTEX_INITIALIZER;

/* ---- Building ---- */

struct sim_graph *graph_create(void) {
    struct sim_graph *graph = allocate(sizeof *graph);
    atomic_init(&graph->references, 1);
    graph->node_count = graph->edge_count = 1;
    atomic_fetch_add(&sim.handles, 1);
    return graph;
}

void graph_add_edge(struct sim_graph *graph, int before, int after) {
    CHECK(graph->edge_count < MAX_EDGES);
    graph->edges[graph->edge_count] = (struct edge){after, graph->nodes[before].first_edge};
    graph->nodes[before].first_edge = graph->edge_count++;
    graph->nodes[after].predecessors++;
}

int graph_add(struct sim_graph *graph, struct command command, int before) {
    CHECK(graph->node_count < MAX_NODES);
    command.owns_argument = false;
    graph->nodes[graph->node_count].command = command;
    graph_add_edge(graph, before, graph->node_count);
    return graph->node_count++;
}

void graph_extend_chain(struct sim_graph *graph, struct chain *chain, int node) {
    struct chain_nodes *own = graph->chains;
    while (own->chain && own->chain != chain)
        own++;
    if (!own->chain) {
        CHECK(++graph->chain_count < MAX_CHAINS);
        own->chain = chain;
        own->last_launch = own->wait = graph_add(graph, (struct command){.kind = WAIT_EVENT}, 0);
    }
    graph_add_edge(graph, own->last_launch, node);
    own->last_launch = node;
}

void graph_finish(struct sim_graph *graph) {
    for (struct chain_nodes *each = graph->chains; each->chain; each++)
        each->signal = graph_add(graph, (struct command){.kind = SIGNAL_EVENT}, each->last_launch);
}

static void drop_graph(struct sim_graph *graph) {
    if (atomic_fetch_sub(&graph->references, 1) > 1)
        return;
    for (int node = 0; node < graph->node_count; node++)
        free(graph->nodes[node].command.argument);
    free(graph);
}

void sim_graph_destroy(struct sim_graph *graph) {
    drop_graph(graph);
    atomic_fetch_sub(&sim.handles, 1);
}

/* ---- Replaying ---- */

struct replay {
    struct sim_graph *graph;
    uint64_t seed;
    struct task {
        struct replay *replay;
        struct command command;
        atomic_int unfinished_predecessors;
        pthread_t thread;       /* if it begins a branch */
        struct task *next_fork; /* of the same thread */
    } tasks[];
};

/* Goes on with one of the nodes that become ready, and starts a thread for each of the others. */
static void *run_branch(void *first) {
    struct task *task = first, *forks = NULL;
    struct replay *replay = task->replay;
    const struct sim_graph *graph = replay->graph;
    uint64_t random = scramble(replay->seed + (uint64_t)(task - replay->tasks));
    while (task) {
        command_execute(&task->command, &random);
        int edge = graph->nodes[task - replay->tasks].first_edge;
        for (task = NULL; edge; edge = graph->edges[edge].next) {
            struct task *after = &replay->tasks[graph->edges[edge].after];
            if (atomic_fetch_sub(&after->unfinished_predecessors, 1) > 1)
                continue;
            if (task) {
                task->next_fork = forks;
                forks = task;
                CHECK(pthread_create(&task->thread, NULL, run_branch, task) == 0);
            }
            task = after;
        }
    }
    for (; forks; forks = forks->next_fork)
        pthread_join(forks->thread, NULL);
    return NULL;
}

static void run_replay(void *argument, uint64_t seed) {
    struct replay *replay = argument;
    replay->seed = seed;
    run_branch(replay->tasks);
    drop_graph(replay->graph);
}

static void take_turn(struct replay *replay, const struct chain_nodes *nodes) {
    struct command *wait = &replay->tasks[nodes->wait].command;
    wait->event = nodes->chain->latest;
    wait->kind = wait->event ? WAIT_EVENT : NOTHING;
    nodes->chain->latest = event_create();
    replay->tasks[nodes->signal].command.event = event_retain(nodes->chain->latest);
}

void sim_graph_launch(struct sim_graph *graph, void *stream) {
    struct replay *replay =
        allocate(sizeof *replay + (size_t)graph->node_count * sizeof *replay->tasks);
    atomic_fetch_add(&graph->references, 1);
    replay->graph = graph;
    for (int node = 0; node < graph->node_count; node++) {
        replay->tasks[node].replay = replay;
        replay->tasks[node].command = graph->nodes[node].command;
        atomic_init(&replay->tasks[node].unfinished_predecessors, graph->nodes[node].predecessors);
    }
    pthread_mutex_lock(&chains_lock);
    for (const struct chain_nodes *each = graph->chains; each->chain; each++)
        take_turn(replay, each);
    pthread_mutex_unlock(&chains_lock);
    ring_submit(((struct sim_queue *)stream)->ring,
                (struct command){CALL, .call = run_replay, replay, .owns_argument = true});
}

void chain_await(struct chain *chain, struct ring *ring) {
    pthread_mutex_lock(&chains_lock);
    struct event *latest = event_retain(chain->latest);
    pthread_mutex_unlock(&chains_lock);
    if (latest)
        ring_submit(ring, (struct command){WAIT_EVENT, .event = latest});
    event_drop(latest);
}

bool chain_has_ended(struct chain *chain) {
    pthread_mutex_lock(&chains_lock);
    bool has_ended = !chain->latest || atomic_load(&chain->latest->done);
    pthread_mutex_unlock(&chains_lock);
    return has_ended;
}

void chain_pass_through(struct chain *chain, struct ring *ring) {
    struct event *next = event_create();
    pthread_mutex_lock(&chains_lock);
    struct event *latest = chain->latest;
    chain->latest = event_retain(next);
    pthread_mutex_unlock(&chains_lock);
    if (latest)
        ring_submit(ring, (struct command){WAIT_EVENT, .event = latest});
    ring_submit(ring, (struct command){SIGNAL_EVENT, .event = next});
    event_drop(latest);
    event_drop(next);
}
