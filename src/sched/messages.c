#include "sched/messages.h"

#include "base/prefetch.h"

ferry_result messages_init(struct messages *messages, const struct exec_context *context,
                           struct watchdog *watchdog, int size) {
    messages->context = messages->tags.context = context;
    messages->watchdog = messages->tags.watchdog = watchdog;
    messages->ends = calloc((size_t)size * 2 * CHANNEL_KINDS, sizeof *messages->ends);
    messages->tags.peers = calloc((size_t)size, sizeof *messages->tags.peers);
    return messages->ends && messages->tags.peers ? FERRY_OK
                                                  : fail_system("cannot allocate a communicator");
}

void messages_free(struct messages *messages) {
    overlaps_free(&messages->overlaps);
    tags_free(&messages->tags);
    free(messages->ends);
}

/* ---- Channels ---- */

struct channel_end *messages_end(struct messages *messages, int peer, bool sends,
                                 enum channel_kind kind) {
    struct channel_end *end = &messages->ends[(peer * 2 + sends) * CHANNEL_KINDS + kind];
    struct pipeline *pipeline = &end->pipeline;
    if (pipeline->watchdog)
        return end;
    const struct arena *arena = messages->context->arena;
    pipeline->channel =
        channel_of_pair(arena, sends ? arena->rank : peer, sends ? peer : arena->rank, kind);
    pipeline->watchdog = messages->watchdog;
    pipeline->cursors[sends ? STAGE_UP : STAGE_DOWN].steps.at = end->steps[0];
    pipeline->cursors[STAGE_OUT].steps.at = end->steps[1];
    return end;
}

/* A short send that has left takes the next slot's lines back from the receiver. The next send is
 * likely to be as long, and its stores then need not wait for them. */
static void claim_next_slot(const struct pipeline *pipeline, const struct run *sent) {
    const char *slot = channel_pair_slot(&pipeline->channel, sent->context->arena,
                                         pipeline->cursors[STAGE_UP].first_chunk);
    size_t bytes = MIN(sent->bytes_sent, sent->context->arena->pair_slot_bytes);
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        prefetch_to_write(slot + at);
}

/* For a message whose peer is known. A receive assumes for now that the sender's data is in the
 * same kind of memory as its own. */
static void enter_channel(struct messages *messages, struct message *message) {
    struct run *run = &message->run;
    struct plan *plan = &run->op.plan;
    struct channel_end *end =
        messages_end(messages, plan->peer, message_is_send(message), message_channel_kind(message));
    run->record.peer = (int16_t)plan->peer;
    run->channel = &end->pipeline.channel;
    plan->sequence = ++end->messages;
    plan->sender_is_on_device = plan->descriptor.on_device;
    plan_cut(plan, plan->descriptor.bytes);
    pipeline_add(&end->pipeline, run);
    pipeline_start_early(&end->pipeline, run);
    if (!run->stages_left)
        claim_next_slot(&end->pipeline, run);
    messages->watchdog->poll.moved = true;
    if (end->is_active)
        return;
    end->is_active = true;
    end->next_active = messages->active;
    messages->active = end;
}

/* Tagged receives enter their channel out of posting order. So one that is held stays outside, or
 * it could block the very receive that it waits for. */
static void enter_matched(struct messages *messages, struct run_list *matched) {
    for (struct message *message; (message = (struct message *)run_list_take(matched));) {
        message->is_matched = message->run.is_held;
        if (!message->run.is_held)
            enter_channel(messages, message);
    }
}

static bool has_arrived(const struct pipeline *pipeline) {
    return channel_has_reached(&pipeline->channel, COUNTER_UP, 0,
                               pipeline->cursors[STAGE_DOWN].first_chunk + 1);
}

/* ---- Plain receives from any rank ---- */

/* Returns a sender whose next plain message no receive is waiting for, or FERRY_ANY_RANK. Sets
 * `is_behind` if earlier receives are still in a channel. Their deadlines then cover this one. */
static int find_sender(struct messages *messages, bool *is_behind) {
    for (int sender = 0; sender < messages->context->arena->size; sender++) {
        const struct pipeline *pipeline =
            &messages_end(messages, sender, false, CHANNEL_PLAIN)->pipeline;
        *is_behind |= pipeline->runs.first != NULL;
        if (!pipeline->runs.first && has_arrived(pipeline))
            return sender;
    }
    return FERRY_ANY_RANK;
}

/* A receive from any rank has the first choice, so later plain receives wait until it is matched.
 */
static void match_plain(struct messages *messages, bool cancels, struct run_list *done) {
    for (struct message *receive; (receive = (struct message *)messages->unmatched.first);) {
        int *peer = &receive->run.op.plan.peer;
        bool is_behind = false;
        if (*peer == FERRY_ANY_RANK)
            *peer = find_sender(messages, &is_behind);
        if (*peer == FERRY_ANY_RANK && (is_behind || !cancels)) {
            struct ranks everyone = messages->context->arena->topology.everyone;
            messages->watchdog->poll.wake_on |= rank_bits(everyone);
            if (!is_behind)
                wait_for_any(messages->watchdog, &receive->wait, everyone);
            return;
        }
        run_list_take(&messages->unmatched);
        receive->run.is_cancelled = *peer == FERRY_ANY_RANK;
        if (receive->run.is_cancelled)
            run_list_add(done, &receive->run);
        else
            enter_channel(messages, receive);
    }
}

/* ---- All messages ---- */

void messages_add(struct messages *messages, struct message *message) {
    struct run *run = &message->run;
    const struct plan *plan = &run->op.plan;
    bool sends = message_is_send(message);
    message->wait = (struct wait){&run->record, run->op.timeout, 0};
    message->is_matched = false;
    run->channel = NULL;
    ++*(sends ? &messages->sends : &messages->receives);
    messages->tagged += plan->tag != 0;
    if (!sends) {
        ferry_result result = overlaps_add(&messages->overlaps, &message->overlap,
                                           span_at(message->buffer, plan->descriptor.bytes));
        if (result != FERRY_OK) {
            arena_fail_here(messages->context->arena, result);
            return;
        }
        run->is_held = message->overlap.blocker != NULL;
    }
    struct run_list matched = {0};
    if (plan->tag && sends)
        tags_add_send(&messages->tags, message);
    else if (plan->tag)
        tags_add_receive(&messages->tags, message, &matched);
    else if (sends || (plan->peer != FERRY_ANY_RANK && !messages->unmatched.first))
        enter_channel(messages, message);
    else
        run_list_add(&messages->unmatched, run);
    enter_matched(messages, &matched);
}

static void forget(struct messages *messages, struct message *message) {
    messages->tagged -= message->run.op.plan.tag != 0;
    if (message_is_send(message)) {
        messages->sends--;
        return;
    }
    messages->receives--;
    struct overlap_list released = {0};
    overlaps_remove(&messages->overlaps, &message->overlap, &released);
    struct overlap *overlap;
    LIST_FOREACH (overlap, &released, in_blocker) {
        struct message *later = message_of_overlap(overlap);
        later->run.is_held = false;
        if (later->is_matched)
            enter_channel(messages, later);
    }
}

/* A tagged receive in a channel is not cancelled, as its sender has announced the message. */
static bool can_cancel_first(const struct pipeline *pipeline) {
    const struct run *run = pipeline->runs.first;
    return run && run->op.plan.descriptor.kind == KIND_RECV && !run->op.plan.tag &&
           !run->is_checked && !has_arrived(pipeline);
}

void messages_advance(struct messages *messages, bool cancels, struct run_list *done) {
    if (messages->tagged) {
        struct run_list matched = {0};
        tags_advance(&messages->tags, &matched);
        enter_matched(messages, &matched);
        /* An RTS that has just been read may have more behind it. */
        if (cancels && !messages->watchdog->poll.moved)
            tags_cancel_receives(&messages->tags, done);
    }
    match_plain(messages, cancels, done);
    for (struct channel_end **link = &messages->active, *end; (end = *link);) {
        while (cancels && can_cancel_first(&end->pipeline))
            pipeline_cancel_first(&end->pipeline, done);
        pipeline_advance(&end->pipeline, done);
        end->is_active = end->pipeline.runs.first != NULL;
        if (end->is_active)
            link = &end->next_active;
        else
            *link = end->next_active;
    }
    for (struct run *run = done->first; run; run = run->next)
        forget(messages, (struct message *)run);
}
