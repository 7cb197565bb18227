/* Captures and replays, on the software device and on CUDA. */
#pragma once

#include "suite.h"

struct graph;

/* On CUDA the capture has the global mode, which is the strictest. */
void capture_begin(void *in_stream);
struct graph *capture_end(void *in_stream);
void graph_launch(struct graph *graph, void *in_stream);
/* The graph's replays may still be in flight. */
void graph_destroy(struct graph *graph);
/* Destroys the graphs that graph_destroy has only put aside; see frees_must_wait. */
void graphs_release(void);
