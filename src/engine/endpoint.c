#include "engine/endpoint.h"

#include "base/cores.h"
#include "base/misspelt.h"
#include "base/thread.h"
#include "base/trace_file.h"
#include "diag/blame.h"
#include "engine/attachment.h"
#include "engine/engine.h"
#include "engine/process.h"
#include "engine/progress.h"
#include "engine/trace.h"
#include "engine/tuning.h"
#include "net/net.h"
#include "reduce/reduce.h"

#include <stdlib.h>
#include <sys/stat.h>

static void configure(struct endpoint *endpoint, const ferry_config *config,
                      const struct settings *settings) {
    /* What only start-up reads may be gone afterwards. */
    endpoint->config = (ferry_config){sizeof *config, config->timeout_ms, config->on_error,
                                      config->is_interrupted, .context = config->context};
    endpoint->timeout = config->timeout_ms ? from_milliseconds(config->timeout_ms)
                                           : (int64_t)settings->number[SETTING_TIMEOUT] * SECOND;
    endpoint->local_config =
        (struct agreed_config){round_up(settings->number[SETTING_SLOT_BYTES], LEAST_SLOT_BYTES),
                               settings->number[SETTING_VERIFY]};
    endpoint->threads = (int)settings->number[SETTING_THREADS];
    endpoint->may_use_streams = settings->number[SETTING_ORDER] == ORDER_STREAM;
}

static ferry_result open_to_view(struct endpoint *endpoint, int rank, const char *trace_directory) {
    TRY(status_entry_add(&endpoint->rank_map, rank, &endpoint->status_entry));
    endpoint->watch.recorder.copies[0] = &endpoint->status_entry->flight_record;
    return *trace_directory ? trace_create(endpoint, trace_directory) : FERRY_OK;
}

ferry_result endpoint_create(const ferry_config *config, const struct rank_map *rank_map, int rank,
                             struct endpoint **created) {
    struct settings settings;
    enum isa isa;
    warn_of_misspellings(global_rank(rank_map, rank));
    TRY(settings_read(&settings));
    TRY(reduce_choose_isa(settings.number[SETTING_ISA], &isa));
    TRY(process_prepare());
    TRY(engine_start());
    struct endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return fail_system("cannot allocate a communicator");
    configure(endpoint, config, &settings);
    endpoint->rank_map = *rank_map;
    endpoint->isa = isa;
    endpoint->generation = process_generation;
    endpoint->watch.arena = &endpoint->arena;
    endpoint->watch.config = &endpoint->config;
    atomic_init(&endpoint->references, 1);
    pthread_mutex_init(&endpoint->issuer.lock, NULL);
    pthread_mutex_init(&endpoint->attachments_lock, NULL);
    ferry_result result = open_to_view(endpoint, rank, settings.text[SETTING_TRACE]);
    if (result == FERRY_OK)
        *created = endpoint;
    else
        endpoint_release(endpoint);
    return result;
}

static void show_as_open(struct endpoint *endpoint) {
    struct arena *arena = &endpoint->arena;
    struct stat file = {0};
    fstat(arena->fd, &file);
    arena->rank_map = &endpoint->rank_map;
    arena->status_entry = endpoint->status_entry;
    recorder_note_stall(&endpoint->watch.recorder, &(struct stall){0});
    endpoint->watch.recorder.copies[1] = &arena_own_block(arena)->flight_record;
    endpoint->status_entry->group_id = file.st_ino;
    endpoint->status_entry->elsewhere = arena->topology.elsewhere;
    atomic_store(&endpoint->status_entry->state, STATUS_OPEN);
}

void endpoint_open(struct endpoint *endpoint) {
    const struct arena *arena = &endpoint->arena;
    show_as_open(endpoint);
    /* Only the CPU can check a chunk before it is posted, and only slots have checksums. */
    endpoint->may_use_streams &= !arena->checksums;
    endpoint->limits = (struct limits){
        .slot_bytes = arena->slot_bytes,
        .recv_buffer_bytes = arena->recv_buffer_bytes,
        .slot_count = SLOT_COUNT,
        .inline_bytes = arena->checksums ? 0 : sizeof arena->headers->data,
        .header_count = HEADER_COUNT,
        .host_chunk_bytes = tuning_host_chunk_bytes(arena),
    };
    endpoint->most_block_bytes = plan_most_block_bytes(&endpoint->limits, &arena->topology);
    endpoint->core_share = tuning_cores(arena, arena->rank);
    cores_add_share(endpoint->core_share);
    if (!endpoint->threads)
        endpoint->threads = tuning_threads(cores_per_rank());
    if (endpoint->net && endpoint->trace)
        trace_show_network(endpoint);
    if (endpoint->net)
        net_begin(endpoint->net);
    process_add(endpoint);
}

void endpoint_drain(struct endpoint *endpoint) {
    atomic_store(&endpoint->closing, true);
    progress_wait(endpoint, NULL, ETERNITY);
    atomic_store(&endpoint->closing, false);
    if (endpoint->trace)
        trace_file_flush();
}

/* A departure must not overtake what the rank has sent, so other hosts hear of it only once they
 * have all that. Gives whether they have. */
static bool tell_other_hosts(struct endpoint *endpoint, enum rank_state state) {
    struct arena *arena = &endpoint->arena;
    net_announce(endpoint->net, state);
    int64_t waited = 0;
    for (int late; (late = net_uninformed_rank(endpoint->net)) >= 0;
         waited += nap_and_count(waited)) {
        bool is_interrupted = wait_is_interrupted(&endpoint->config, waited);
        if (waited > endpoint->timeout || is_interrupted) {
            struct text text = {0};
            blame_wait(&text, arena, only_rank(late));
            arena_fail(arena, fail(is_interrupted ? FERRY_INTERRUPTED : FERRY_TIMEOUT,
                                   "rank %d gave up after %.1f s of waiting, as it left, for %s",
                                   arena_global_rank(arena), (double)waited / SECOND, text.string));
        }
    }
    return net_has_announced(endpoint->net);
}

bool endpoint_depart(struct endpoint *endpoint, enum rank_state state) {
    bool is_orderly = !arena_has_failed(&endpoint->arena);
    if (endpoint->net)
        is_orderly &= tell_other_hosts(endpoint, state);
    arena_set_state(&endpoint->arena, state);
    return is_orderly;
}

ferry_result endpoint_close(struct endpoint *endpoint) {
    if (endpoint_is_inherited(endpoint))
        return FERRY_OK;
    process_remove(endpoint);
    atomic_store(&endpoint->destroyed, true);
    endpoint_drain(endpoint);
    bool is_orderly = endpoint_depart(endpoint, RANK_LEFT);
    transfers_report_unreceived(endpoint);
    cores_remove_share(endpoint->core_share);
    if (endpoint->net)
        net_end(endpoint->net);
    /* A device that never finished may still write to the arena, which then has to stay. */
    bool device_is_done = attachments_close(endpoint);
    ferry_result result = arena_failure(&endpoint->arena);
    if (device_is_done)
        endpoint_release(endpoint);
    /* A rank that has done its part does not fail because others miss it afterwards. */
    return is_orderly && result == FERRY_PEER_LOST ? FERRY_OK : result;
}

void endpoint_abort(struct endpoint *endpoint) {
    /* The thread that this wakes may destroy the communicator at once. */
    endpoint_retain(endpoint);
    atomic_store(&endpoint->aborted_here, true);
    arena_fail(&endpoint->arena, FERRY_ABORTED);
    endpoint_release(endpoint);
}

struct endpoint *endpoint_retain(struct endpoint *endpoint) {
    atomic_fetch_add(&endpoint->references, 1);
    return endpoint;
}

void endpoint_release(struct endpoint *endpoint) {
    if (atomic_fetch_sub(&endpoint->references, 1) > 1)
        return;
    net_free(endpoint->net);
    transfers_free(&endpoint->transfers);
    arena_close(&endpoint->arena);
    if (endpoint->status_entry)
        status_entry_remove(endpoint->status_entry);
    free(endpoint->trace);
    free(endpoint);
}
