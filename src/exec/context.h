/* What a communicator's executors share. */
#pragma once

#include "base/settings.h"
#include "wait/failure.h"

#include <pthread.h>

struct exec_context {
    struct arena *arena;
    struct net *net; /* NULL on one host */
    enum isa isa;
    int threads;

    /* The polling thread's scratch for one reduction, with an entry for each rank. */
    struct input *listed;
    const void **inputs;
    double *factors;
    enum role *roles;

    /* The stream executor's, under the scheduler's lock for submitting. */
    struct step *steps;
    int64_t gates_enqueued;

    pthread_mutex_t devices_lock;
    struct device_context *devices;
    atomic_int proxy_jobs;
    atomic_bool device_is_broken; /* so its queued work may never finish */
};

/* The context must be all zeros, and must be freed even if this fails. */
ferry_result exec_context_init(struct exec_context *context, struct arena *arena, int size);
void exec_context_free(struct exec_context *context);
