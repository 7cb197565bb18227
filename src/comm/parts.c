#include "comm/parts.h"

#include "base/misspelt.h"
#include "comm/heartbeat.h"
#include "comm/leave.h"
#include "comm/process.h"
#include "comm/proved.h"
#include "diag/status_page.h"
#include "diag/trace.h"
#include "exec/device_context.h"
#include "net/net.h"
#include "reduce/reduce.h"
#include "sched/unreceived.h"
#include "shm/tuning.h"

#include <sys/stat.h>

static ferry_result configure(ferry_comm *comm, const ferry_config *config,
                              const struct settings *settings) {
    /* The config's strings and lists may be gone after start-up, so they are not kept. */
    comm->config = (ferry_config){
        sizeof *config,         config->timeout_ms,         config->on_error,
        config->is_interrupted, .context = config->context, .holds_streams = config->holds_streams};
    comm->timeout = config->timeout_ms ? from_milliseconds(config->timeout_ms)
                                       : (int64_t)settings->number[SETTING_TIMEOUT] * SECOND;
    comm->local_config =
        (struct agreed_config){round_up(settings->number[SETTING_SLOT_BYTES], MIN_SLOT_BYTES),
                               settings->number[SETTING_VERIFY], settings->number[SETTING_PATH]};
    comm->encrypts = settings->number[SETTING_ENCRYPT];
    comm->sched.exec.threads = (int)settings->number[SETTING_THREADS];
    comm->submitter.may_use_streams = settings->number[SETTING_ORDER] == ORDER_STREAM;
    return reduce_choose_isa(settings->number[SETTING_ISA], &comm->sched.exec.isa);
}

ferry_result comm_create_parts(ferry_comm *comm, const ferry_config *config,
                               const struct rank_map *rank_map, int rank) {
    struct settings settings;
    warn_of_misspellings(global_rank(rank_map, rank));
    TRY(settings_read(&settings));
    TRY(configure(comm, config, &settings));
    TRY(progress_thread_start());
    comm->rank_map = *rank_map;
    comm->submitter.sched = comm->progress.sched = &comm->sched;
    comm->sched.owner = &comm->references;
    pthread_mutex_init(&comm->submitter.lock, NULL);
    TRY(sched_init(&comm->sched, &comm->arena, &comm->rank_map, &comm->config));
    TRY(status_entry_add(&comm->rank_map, rank, &comm->status_entry));
    struct recorder *recorder = &comm->sched.recorder;
    recorder->copies[0] = &comm->status_entry->flight_record;
    const char *directory = settings.text[SETTING_TRACE];
    return *directory ? trace_create(directory, &comm->rank_map, rank, &recorder->trace) : FERRY_OK;
}

static void show_as_open(ferry_comm *comm) {
    struct arena *arena = &comm->arena;
    struct recorder *recorder = &comm->sched.recorder;
    struct stat file = {0};
    fstat(arena->fd, &file);
    recorder_note_stall(recorder, &(struct stall){0});
    recorder->copies[1] = &arena_own_block(arena)->flight_record;
    comm->status_entry->group_id = file.st_ino;
    comm->status_entry->elsewhere = arena->topology.elsewhere;
    atomic_store(&comm->status_entry->state, STATUS_OPEN);
    if (comm->net && recorder->trace)
        trace_show_network(recorder->trace);
}

void comm_open_parts(ferry_comm *comm) {
    show_as_open(comm);
    comm->core_share = tuning_cores(&comm->arena, comm->arena.rank);
    cores_add_share(comm->core_share);
    if (!comm->sched.exec.threads)
        comm->sched.exec.threads = tuning_threads(cores_per_rank());
    if (comm->net) {
        net_start(comm->net);
        process_renew_exit_handler(AFTER_OPENSSL);
    }
    sched_open(&comm->sched, comm->net);
    process_add(comm);
    heartbeat_start_if_needed(&comm->arena);
}

ferry_result comm_close_parts(ferry_comm *comm) {
    process_remove(comm);
    notes_close(&comm->sched.notes);
    atomic_store(&comm->sched.is_destroyed, true);
    comm_drain_replays(comm);
    comm_drain(comm);
    sched_await_inline_poll(&comm->sched);
    bool is_orderly = comm_depart(comm, RANK_LEFT);
    report_unreceived(&comm->arena);
    cores_remove_share(comm->core_share);
    if (comm->net)
        net_stop(comm->net);
    if (device_contexts_close(&comm->sched.exec))
        proved_close(comm);
    else
        refcount_retain(&comm->references);
    if (sched_is_watched(&comm->sched))
        progress_thread_discharge(&comm->progress);
    ferry_result result = arena_failure(&comm->arena);
    /* A rank that has done its part does not fail because others miss it afterwards. */
    return is_orderly && result == FERRY_PEER_LOST ? FERRY_OK : result;
}

void comm_free_parts(ferry_comm *comm) {
    net_free(comm->net);
    sched_free(&comm->sched);
    arena_close(&comm->arena);
    if (comm->status_entry)
        status_entry_remove(comm->status_entry);
}
