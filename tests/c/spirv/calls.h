/* One rank's side of a call: its data, its planned launch, and the answer that it must get. */
#pragma once

#include "ranks.h"

struct call {
    /* The caller sets these. A send goes to the next rank, and comes with a receive from the one
     * before. A receive comes alone. */
    enum kind kind;
    ferry_dtype dtype;
    ferry_op op;
    size_t bytes;  /* of each block */
    size_t offset; /* of the buffers from an aligned address */
    bool is_replay;
    /* call_begin sets these. */
    struct kernel_collective launch;
    uint8_t *input, *output, *answer;
};

void call_begin(struct call *call);
/* The report in which the launch says whom it waits for. */
volatile struct kernel_report *call_report(const struct call *call);
/* Looks at the output's first block from that byte on, while the launch may be running. */
bool call_has_answer_from(const struct call *call, size_t first);
/* These wait for the launch. The second is for one that was aborted, and must have left an eager
 * call's output alone. The third is for one that gave up by itself, and must have set all of its
 * output's bits.
 */
void call_end(struct call *call);
void call_end_unanswered(struct call *call);
void call_end_given_up(struct call *call);
