/* Turns the places and counters that steps name into addresses. */
#pragma once

#include "device/device.h"
#include "exec/executor.h"

static inline void *resolve_place(const struct run *run, struct place place) {
    const struct arena *arena = run->context->arena;
    switch (place.region) {
    case REGION_SEND:
        return (char *)run->op.send[place.rank] + place.offset;
    case REGION_RECV:
        return run->op.recv[place.rank] + place.offset;
    case REGION_SLOTS:
        return run->channel->slots +
               arena->topology.local_rank_of[place.rank] * run->channel->ring_stride + place.offset;
    case REGION_RECV_BUFFERS:
        return arena->recv_buffers + place.offset;
    default:
        return arena_header(arena, place.rank, run->op.plan.sequence)->data + place.offset;
    }
}

/* A copy in place has no bytes. */
static inline struct copy resolve_copy(const struct run *run, const struct step *step) {
    ferry_direction direction = step->to.region != REGION_RECV     ? FERRY_TO_HOST
                                : step->from.region != REGION_SEND ? FERRY_TO_DEVICE
                                                                   : FERRY_ON_DEVICE;
    void *to = resolve_place(run, step->to), *from = resolve_place(run, step->from);
    return (struct copy){to, from, to == from ? 0 : step->bytes, direction};
}

static inline counter *resolve_counter(const struct run *run, const struct step *step) {
    return channel_counter(run->channel, step->counter, run->op.plan.rank);
}

static inline enum queue queue_of(enum stage stage) {
    return stage == STAGE_UP ? QUEUE_UP : QUEUE_DOWN;
}
