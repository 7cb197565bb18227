/* Captures and replays, on the software device, CUDA and Level Zero. */
#pragma once

struct buffer;
struct ferry_comm;
struct graph;

/* On CUDA the capture has the global mode, which is the strictest. */
void capture_begin(void *in_stream);
struct graph *capture_end(void *in_stream);
/* Captures, in `stream`, an all-reduce that sums the buffer's words in place. */
struct graph *graph_of_sum(struct buffer buffer, struct ferry_comm *on);
void graph_launch(struct graph *graph, void *in_stream);
/* The graph may be NULL, and its replays may still be in flight. */
void graph_destroy(struct graph *graph);
/* Destroys the graphs that graph_destroy has only put aside; see frees_must_wait. */
void graphs_release(void);

/* Makes the call in `stream`. With `replays` it captures the call instead, unless `*graph` has it
 * already, and replays that. */
#define CALL_OR_REPLAY(graph, replays, ...)                                                        \
    do {                                                                                           \
        if ((replays) && !*(graph))                                                                \
            capture_begin(stream);                                                                 \
        if (!*(graph))                                                                             \
            __VA_ARGS__;                                                                           \
        if ((replays) && !*(graph))                                                                \
            *(graph) = capture_end(stream);                                                        \
        if (replays)                                                                               \
            graph_launch(*(graph), stream);                                                        \
    } while (0)
