#include "diag/trace.h"

#include "base/trace_file.h"
#include "diag/op_text.h"

#include <inttypes.h>
#include <stdlib.h>

enum { TRACK_OF_OPS = STAGE_COUNT, TRACK_COUNT };

struct chunk_span {
    int64_t sequence, number;
    size_t bytes;
    int64_t began;
    uint8_t kind;
};

/* The chunks that a device has been given for one stage. The ring of slots bounds their number. */
struct device_chunks {
    struct chunk_span spans[2 * SLOT_COUNT];
    unsigned started, ended;
    int64_t last_ended_at;
};

struct trace {
    const struct rank_map *rank_map;
    int rank;
    int first_track;
    struct device_chunks on_device[STAGE_COUNT];
};

static void name_track(const struct trace *trace, int track) {
    static const char *const names[TRACK_COUNT] = {"up", "sum", "down", "out", "calls"};
    const struct rank_map *rank_map = trace->rank_map;
    struct text name = {0}, event = {0};
    text_add(&name, "%s", names[track]);
    if (rank_map->is_part && *rank_map->name)
        text_add(&name, " (group %s)", rank_map->name);
    else if (rank_map->is_part)
        text_add(&name, " (%d ranks)", rank_map->size);
    text_add(&event, "\"tid\":%d,\"ph\":\"M\",\"name\":\"thread_name\",\"args\":{\"name\":",
             trace->first_track + track);
    text_add_quoted(&event, name.string);
    text_add(&event, "}");
    trace_file_add(&event);
}

ferry_result trace_create(const char *directory, const struct rank_map *rank_map, int rank,
                          struct trace **trace) {
    static atomic_int tracks_made;
    TRY(trace_file_open(directory, global_rank(rank_map, rank)));
    *trace = malloc(sizeof **trace);
    if (!*trace)
        return fail_system("cannot allocate a trace");
    **trace = (struct trace){rank_map, rank,
                             .first_track = 1 + atomic_fetch_add(&tracks_made, TRACK_COUNT)};
    for (int track = 0; track < TRACK_COUNT; track++)
        if (track != STAGE_OUT)
            name_track(*trace, track);
    return FERRY_OK;
}

void trace_show_network(const struct trace *trace) {
    name_track(trace, STAGE_OUT);
}

/* Times are in microseconds. They do not go through a double, whose point depends on the locale. */
static void add_time(struct text *event, const char *key, int64_t time) {
    text_add(event, ",\"%s\":%" PRId64 ".%03d", key, time / MICROSECOND, (int)(time % MICROSECOND));
}

/* Ops overlap in time, so they are asynchronous events. */
static void add_op_event(const struct trace *trace, const struct op_record *call, uint64_t index,
                         char phase, int64_t time, const char *key, const char *value) {
    int track = trace->first_track + TRACK_OF_OPS;
    struct text event = {0};
    text_add(
        &event,
        "\"tid\":%d,\"ph\":\"%c\",\"cat\":\"call\",\"name\":\"%s\",\"id2\":{\"local\":\"%d-%" PRIu64
        "\"}",
        track, phase, kind_name(call->what.kind), track, index);
    add_time(&event, "ts", time);
    text_add(&event, ",\"args\":{\"%s\":\"%s\"}", key, value);
    trace_file_add(&event);
}

void trace_op_begins(const struct trace *trace, const struct op_record *call, uint64_t index,
                     int64_t time) {
    struct text words = {0};
    text_add_whole_op(&words, trace->rank_map, call);
    add_op_event(trace, call, index, 'b', time, "call", words.string);
}

void trace_op_ends(const struct trace *trace, const struct op_record *call, uint64_t index,
                   int64_t time, bool succeeded) {
    add_op_event(trace, call, index, 'e', time, "outcome", succeeded ? "finished" : "failed");
    if (!succeeded)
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
    text_add(&event, ",\"args\":{\"number\":%" PRId64 ",\"bytes\":%zu}", span.sequence, span.bytes);
    trace_file_add(&event);
}

void trace_device_signals(struct trace *trace, const struct channel *channel) {
    for (int stage = 0; stage < STAGE_COUNT; stage++) {
        struct device_chunks *chunks = &trace->on_device[stage];
        for (; chunks->ended != chunks->started; chunks->ended++) {
            struct chunk_span span = chunks->spans[chunks->ended % COUNT_OF(chunks->spans)];
            if (!channel_has_reached(channel, stage, trace->rank, span.number + 1))
                break;
            /* A queue runs its chunks one after another. */
            span.began = MAX(span.began, chunks->last_ended_at);
            chunks->last_ended_at = clock_now();
            add_span(trace, stage, span, chunks->last_ended_at);
        }
    }
}

void trace_chunk(struct trace *trace, const struct op_record *call, const struct steps *steps,
                 int64_t began, bool by_device) {
    struct chunk_span span = {call->number, steps->number, 0, began, call->what.kind};
    for (const struct step *step = steps->at; step < steps->at + steps->count; step++)
        span.bytes += step->kind >= STEP_COPY ? step->bytes : 0;
    struct device_chunks *chunks = &trace->on_device[steps->stage];
    if (by_device)
        chunks->spans[chunks->started++ % COUNT_OF(chunks->spans)] = span;
    else
        add_span(trace, steps->stage, span, clock_now());
}
