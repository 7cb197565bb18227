#include "json.h"
#include "status/view.h"

static void put_ranks(struct json *json, const char *key, const struct rank_map *rank_map,
                      struct ranks ranks) {
    json_begin_array(json, key);
    FOR_EACH_RANK (rank, ranks)
        json_integer(json, NULL, global_rank(rank_map, rank));
    json_end_array(json);
}

static void put_call(struct json *json, const char *key, const struct rank_map *rank_map,
                     const struct op_record *call) {
    if (!call) {
        json_null(json, key);
        return;
    }
    struct text text = {0};
    text_add_whole_op(&text, rank_map, call);
    json_begin_object(json, key);
    json_string(json, "name", kind_name(call->what.kind));
    if (is_collective(call))
        json_integer(json, "number", call->number);
    else
        json_null(json, "number");
    json_string(json, "text", text.string);
    json_end_object(json);
}

static void put_rank(struct json *json, const struct rank_map *rank_map, int rank,
                     const struct rank_view *view) {
    const struct totals *totals =
        view->member ? &view->member->flight_record.totals : &(struct totals){0};
    json_begin_object(json, NULL);
    json_integer(json, "rank", global_rank(rank_map, rank));
    json_integer(json, "group_rank", rank);
    if (view->member)
        json_integer(json, "pid", view->member->pid);
    else
        json_null(json, "pid");
    json_string(json, "state", view->state);
    put_call(json, "call", rank_map, view->current);
    json_number(json, "waited_seconds", view->waited);
    put_ranks(json, "waiting_for", rank_map, view->awaited);
    put_call(json, "last_finished", rank_map, view->last_finished);
    json_integer(json, "calls", (int64_t)totals->ended);
    json_integer(json, "bytes_sent", (int64_t)totals->bytes_sent);
    json_integer(json, "bytes_received", (int64_t)totals->bytes_received);
    json_end_object(json);
}

static void put_group(struct json *json, const struct group_view *view) {
    json_begin_object(json, NULL);
    json_string(json, "name", *view->rank_map->name ? view->rank_map->name : NULL);
    json_bool(json, "starting", view->is_starting);
    json_string(json, "failure", view->failure);
    put_ranks(json, "held_up_by", view->rank_map, view->at_fault);
    json_bool(json, "deadlocked", view->is_deadlocked);
    json_begin_array(json, "ranks");
    for (int rank = 0; rank < view->rank_map->size; rank++)
        put_rank(json, view->rank_map, rank, &view->ranks[rank]);
    json_end_array(json);
    json_end_object(json);
}

static void put_job(struct json *json, const struct member **next, const struct member *end) {
    int job = (*next)->job;
    struct text command;
    read_command(job, &command);
    json_begin_object(json, NULL);
    json_integer(json, "pid", job);
    json_string(json, "command", command.string);
    json_begin_array(json, "groups");
    while (*next < end && (*next)->job == job) {
        struct group_view view;
        view_group(&view, next, end);
        put_group(json, &view);
    }
    json_end_array(json);
    json_end_object(json);
}

void print_status_json(const struct census *census) {
    struct json json = {0};
    json_begin_object(&json, NULL);
    json_begin_array(&json, "jobs");
    for (const struct member *next = census->members;
         next && next < census->members + census->count;)
        put_job(&json, &next, census->members + census->count);
    json_end_array(&json);
    json_end_object(&json);
}
