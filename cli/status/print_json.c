#include "json.h"
#include "status/view.h"

static void put_ranks(struct json *json, const char *key, const struct rank_map *rank_map,
                      struct ranks ranks) {
    json_begin_array(json, key);
    FOR_EACH_RANK (rank, ranks)
        json_integer(json, NULL, global_rank(rank_map, rank));
    json_end_array(json);
}

static void put_op(struct json *json, const char *key, const struct op_status *op) {
    if (!op->name) {
        json_null(json, key);
        return;
    }
    json_begin_object(json, key);
    json_string(json, "name", op->name);
    if (op->is_collective)
        json_integer(json, "number", op->number);
    else
        json_null(json, "number");
    json_string(json, "text", op->whole.string);
    json_end_object(json);
}

static void put_rank(struct json *json, const struct comm_view *view, int rank) {
    const struct rank_status *status =
        view->ranks[rank] ? view->ranks[rank] : &(struct rank_status){0};
    json_begin_object(json, NULL);
    json_integer(json, "rank", global_rank(view->rank_map, rank));
    json_integer(json, "group_rank", rank);
    if (view->ranks[rank])
        json_integer(json, "pid", status->pid);
    else
        json_null(json, "pid");
    json_string(json, "state", rank_state_name(view, rank));
    put_op(json, "call", &status->current);
    json_number(json, "waited_seconds", status->waited);
    put_ranks(json, "waiting_for", view->rank_map, status->awaited);
    put_op(json, "last_finished", &status->last_finished);
    json_integer(json, "calls", (int64_t)status->ops_ended);
    json_integer(json, "bytes_sent", (int64_t)status->bytes_sent);
    json_integer(json, "bytes_received", (int64_t)status->bytes_received);
    json_end_object(json);
}

static void put_capabilities(struct json *json, unsigned capabilities) {
    json_begin_array(json, "capabilities");
    for (unsigned bit = 1; bit; bit <<= 1)
        if (capabilities & bit && inspect_capability_name(bit))
            json_string(json, NULL, inspect_capability_name(bit));
    json_end_array(json);
}

static void put_comm(struct json *json, const struct comm_view *view) {
    json_begin_object(json, NULL);
    json_string(json, "name", *view->rank_map->name ? view->rank_map->name : NULL);
    json_bool(json, "starting", view->is_starting);
    json_string(json, "failure", view->failure);
    put_ranks(json, "held_up_by", view->rank_map, view->at_fault);
    json_bool(json, "deadlocked", view->is_deadlocked);
    put_capabilities(json, view->capabilities);
    json_begin_array(json, "ranks");
    for (int rank = 0; rank < view->rank_map->size; rank++)
        put_rank(json, view, rank);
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
        struct comm_view view;
        view_comm(&view, next, end);
        put_comm(json, &view);
    }
    json_end_array(json);
    json_end_object(json);
}

void print_status_json(const struct snapshot *snapshot) {
    struct json json = {0};
    json_begin_object(&json, NULL);
    json_begin_array(&json, "jobs");
    for (const struct member *next = snapshot->members;
         next && next < snapshot->members + snapshot->count;)
        put_job(&json, &next, snapshot->members + snapshot->count);
    json_end_array(&json);
    json_end_object(&json);
}
