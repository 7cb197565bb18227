#include "engine/trace.h"

#include "base/trace_file.h"
#include "engine/endpoint.h"

#include <inttypes.h>
#include <stdlib.h>

enum { TRACK_OF_CALLS = STAGE_COUNT, TRACK_COUNT };

static void name_track(const struct endpoint *endpoint, int track) {
    static const char *const names[TRACK_COUNT] = {"up", "sum", "down", "out", "calls"};
    struct text name = {0}, event = {0};
    text_add(&name, "%s", names[track]);
    if (endpoint->rank_map.is_part && *endpoint->rank_map.name)
        text_add(&name, " (group %s)", endpoint->rank_map.name);
    else if (endpoint->rank_map.is_part)
        text_add(&name, " (%d ranks)", endpoint->rank_map.size);
    text_add(&event, "\"tid\":%d,\"ph\":\"M\",\"name\":\"thread_name\",\"args\":{\"name\":",
             endpoint->trace->first_track + track);
    text_add_quoted(&event, name.string);
    text_add(&event, "}");
    trace_file_add(&event);
}

ferry_result trace_create(struct endpoint *endpoint, const char *directory) {
    static atomic_int tracks_made;
    TRY(trace_file_open(directory, global_rank(&endpoint->rank_map, endpoint->status_entry->rank)));
    endpoint->trace = calloc(1, sizeof *endpoint->trace);
    if (!endpoint->trace)
        return fail_system("cannot allocate a trace");
    endpoint->trace->first_track = 1 + atomic_fetch_add(&tracks_made, TRACK_COUNT);
    for (int track = 0; track < TRACK_COUNT; track++)
        if (track != STAGE_OUT)
            name_track(endpoint, track);
    return FERRY_OK;
}

void trace_show_network(const struct endpoint *endpoint) {
    name_track(endpoint, STAGE_OUT);
}

/* In microseconds, and not through a double, whose point depends on the locale. */
static void add_time(struct text *event, const char *key, int64_t time) {
    text_add(event, ",\"%s\":%" PRId64 ".%03d", key, time / MICROSECOND, (int)(time % MICROSECOND));
}

/* Calls overlap, so they are asynchronous events. */
static void add_call_event(const struct task *task, char phase, const char *key,
                           const char *value) {
    int track = task->endpoint->trace->first_track + TRACK_OF_CALLS;
    struct text event = {0};
    text_add(
        &event,
        "\"tid\":%d,\"ph\":\"%c\",\"cat\":\"call\",\"name\":\"%s\",\"id2\":{\"local\":\"%d-%" PRIu64
        "\"}",
        track, phase, op_record_name(&task->record), track, task->record_number);
    add_time(&event, "ts", clock_now());
    text_add(&event, ",\"args\":{\"%s\":\"%s\"}", key, value);
    trace_file_add(&event);
}

void trace_call_begins(const struct task *task) {
    struct text call = {0};
    text_add_whole_op(&call, &task->endpoint->rank_map, &task->record);
    add_call_event(task, 'b', "call", call.string);
}

void trace_call_ends(const struct task *task, ferry_result result) {
    add_call_event(task, 'e', "outcome", result == FERRY_OK ? "finished" : "failed");
    if (result != FERRY_OK)
        trace_file_flush();
}

static void add_span(const struct trace *trace, int stage, struct chunk_span span, int64_t ended) {
    if (!span.bytes)
        return;
    struct text event = {0};
    text_add(&event, "\"tid\":%d,\"ph\":\"X\",\"cat\":\"piece\",\"name\":\"%s\"",
             trace->first_track + stage, kind_name(span.kind));
    add_time(&event, "ts", span.began);
    add_time(&event, "dur", ended - span.began);
    text_add(&event, ",\"args\":{\"number\":%" PRId64 ",\"bytes\":%zu}", span.number, span.bytes);
    trace_file_add(&event);
}

static void land_chunks(struct endpoint *endpoint, int stage) {
    struct trace *trace = endpoint->trace;
    uint32_t posted = atomic_load(&arena_own_block(&endpoint->arena)->counters[stage].word);
    for (unsigned *landed = &trace->stages[stage].landed; *landed != trace->stages[stage].given;
         ++*landed) {
        struct chunk_span span =
            trace->stages[stage].spans[*landed % COUNT_OF(trace->stages->spans)];
        if (!counter_reached(posted, counter_word(span.round + 1)))
            return;
        /* A queue runs its chunks one after another. */
        span.began = MAX(span.began, trace->stages[stage].last_landed_at);
        trace->stages[stage].last_landed_at = clock_now();
        add_span(trace, stage, span, trace->stages[stage].last_landed_at);
    }
}

void trace_landings(struct endpoint *endpoint) {
    land_chunks(endpoint, STAGE_UP);
    land_chunks(endpoint, STAGE_DOWN);
}

void trace_chunk(const struct task *task, enum stage stage, const struct steps *steps,
                 int64_t round, int64_t began, bool by_device) {
    struct trace *trace = task->endpoint->trace;
    struct chunk_span span = {task->record.number, round, 0, began, task->record.what.kind};
    for (const struct step *step = steps->at; step < steps->at + steps->count; step++)
        span.bytes += step->kind >= STEP_COPY ? step->bytes : 0;
    land_chunks(task->endpoint, stage);
    if (by_device)
        trace->stages[stage].spans[trace->stages[stage].given++ % COUNT_OF(trace->stages->spans)] =
            span;
    else
        add_span(trace, stage, span, clock_now());
}
