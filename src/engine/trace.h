/* FERRY_TRACE: a communicator's calls, and its chunks on one track a stage. Only passes write. */
#pragma once

#include "engine/task.h"
#include "plan/plan.h"

struct chunk_span {
    int64_t number, round;
    size_t bytes;
    int64_t began;
    uint8_t kind;
};

struct trace {
    int first_track;
    /* Chunks that a device has been given. The ring of slots bounds how many. */
    struct {
        struct chunk_span spans[2 * SLOT_COUNT];
        unsigned given, landed;
        int64_t last_landed_at;
    } stages[STAGE_COUNT];
};

/* The others are only for an endpoint that has a `trace`. */
ferry_result trace_create(struct endpoint *endpoint, const char *directory);

/* Adds the track that only several hosts need. */
void trace_show_network(const struct endpoint *endpoint);

void trace_call_begins(const struct task *task);
void trace_call_ends(const struct task *task, ferry_result result);

/* A chunk that the CPU has just finished, or that a device may start now. */
void trace_chunk(const struct task *task, enum stage stage, const struct steps *steps,
                 int64_t round, int64_t began, bool by_device);
/* Ends the spans of those that the device has posted. */
void trace_landings(struct endpoint *endpoint);
