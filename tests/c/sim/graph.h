/* A graph of commands, which can be replayed many times. Its branches run on threads of their own.
 */
#pragma once

#include "ring.h"

/* Node 0 does nothing, and all other nodes follow it. */
struct sim_graph *graph_create(void);
/* Returns the new node, which follows `before`. The graph takes over the command's argument. */
int graph_add(struct sim_graph *graph, struct command command, int before);
void graph_add_edge(struct sim_graph *graph, int before, int after);

/* A chain has the event that its last launch in the latest replay signals. */
struct chain {
    struct event *latest; /* NULL before the first replay */
};

/* Makes the node follow the chain's launches so far, in this graph and in earlier replays. */
void graph_extend_chain(struct sim_graph *graph, struct chain *chain, int node);
/* Comes after the last node has been added. */
void graph_finish(struct sim_graph *graph);
/* Makes the ring wait for the chain's launches in all replays that have been submitted. */
void chain_await(struct chain *chain, struct ring *ring);
/* Does the same, and makes the chain's launches in later replays wait for the ring's work. */
void chain_pass_through(struct chain *chain, struct ring *ring);
bool chain_has_ended(struct chain *chain);
