#include "engine/forward.h"

#include "engine/steps.h"
#include "net/net.h"

/* Letters are many, so word of free ones can go in batches. */
enum { AGREEMENTS_AT_ONCE = LETTER_COUNT / 4 };

static int agent_at(const struct endpoint *endpoint, int host) {
    return spread_agent(&endpoint->arena.spread, host, endpoint->arena.rank);
}

/* Sends `bytes` at `data`, and then the word. Gives the last ticket. */
static uint64_t tell_hosts(struct endpoint *endpoint, void *data, size_t bytes, counter *word,
                           uint32_t value) {
    const struct spread *spread = &endpoint->arena.spread;
    uint64_t ticket = 0;
    for (int turn = 1; turn < spread->hosts; turn++) {
        int agent = agent_at(endpoint, (spread->host + turn) % spread->hosts);
        net_put(endpoint->net, agent, data, data, bytes);
        ticket = net_post(endpoint->net, agent, word, value);
    }
    return ticket;
}

static uint64_t tell_of_letter(struct endpoint *endpoint, const struct plan *plan) {
    struct letter *letter = arena_letter(&endpoint->arena, plan->rank, plan->sequence);
    size_t bytes = LETTER_HEAD_BYTES - offsetof(struct letter, checksum) + plan_letter_bytes(plan);
    return tell_hosts(endpoint, &letter->checksum, bytes, &letter->sequence,
                      (uint32_t)plan->sequence);
}

void forward_step(struct collective *call, const struct step *step) {
    struct endpoint *endpoint = call->task.endpoint;
    if (step->kind == STEP_SEND)
        net_put(endpoint->net, agent_at(endpoint, step->to.rank),
                collective_address(call, step->to), collective_address(call, step->from),
                step->bytes);
    else if (step->kind == STEP_PUBLISH)
        call->last_ticket = tell_of_letter(endpoint, &call->plan);
    else if (step->kind == STEP_POST &&
             (step->counter == COUNTER_OUT || step->counter == COUNTER_SUM))
        call->last_ticket = tell_hosts(endpoint, NULL, 0, own_counter(endpoint, step->counter),
                                       counter_word(step->value));
}

static void forward_count(struct endpoint *endpoint, enum counter_name name, uint32_t least) {
    uint32_t word = atomic_load(own_counter(endpoint, name)), count = word - counter_word(0);
    if (count - endpoint->lanes.forwarded[name] < least)
        return;
    endpoint->lanes.forwarded[name] = count;
    tell_hosts(endpoint, NULL, 0, own_counter(endpoint, name), word);
}

void forward_room(struct endpoint *endpoint) {
    forward_count(endpoint, COUNTER_DOWN, 1);
    forward_count(endpoint, COUNTER_AGREED, AGREEMENTS_AT_ONCE);
}

bool forward_is_done(const struct collective *call) {
    struct endpoint *endpoint = call->task.endpoint;
    const struct spread *spread = &endpoint->arena.spread;
    for (int host = 0; host < spread->hosts; host++)
        if (host != spread->host &&
            !net_has_sent(endpoint->net, agent_at(endpoint, host), call->last_ticket)) {
            wait_for_network(&endpoint->watch, &endpoint->lanes.last_wait,
                             agent_at(endpoint, host));
            return false;
        }
    return true;
}
