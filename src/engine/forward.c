#include "engine/forward.h"

#include "engine/steps.h"
#include "net/net.h"

/* Headers are many, so word of free ones can go in batches. */
enum { AGREEMENTS_AT_ONCE = HEADER_COUNT / 4 };

static int relay_at(const struct endpoint *endpoint, int host) {
    return topology_relay(&endpoint->arena.topology, host, endpoint->arena.rank);
}

/* Sends `bytes` at `data`, and then the word. Gives the last ticket. */
static uint64_t tell_hosts(struct endpoint *endpoint, void *data, size_t bytes, counter *word,
                           uint32_t value) {
    const struct topology *topology = &endpoint->arena.topology;
    uint64_t sequence = 0;
    for (int turn = 1; turn < topology->hosts; turn++) {
        int relay = relay_at(endpoint, (topology->host + turn) % topology->hosts);
        net_put(endpoint->net, relay, data, data, bytes);
        sequence = net_signal(endpoint->net, relay, word, value);
    }
    return sequence;
}

static uint64_t tell_of_header(struct endpoint *endpoint, const struct plan *plan) {
    struct header *header = arena_header(&endpoint->arena, plan->rank, plan->sequence);
    size_t bytes = HEADER_FIXED_BYTES - offsetof(struct header, checksum) + plan_inline_bytes(plan);
    return tell_hosts(endpoint, &header->checksum, bytes, &header->sequence,
                      (uint32_t)plan->sequence);
}

void forward_step(struct collective *call, const struct step *step) {
    struct endpoint *endpoint = call->task.endpoint;
    if (step->kind == STEP_SEND)
        net_put(endpoint->net, relay_at(endpoint, step->to.rank),
                collective_address(call, step->to), collective_address(call, step->from),
                step->bytes);
    else if (step->kind == STEP_PUBLISH)
        call->last_sequence = tell_of_header(endpoint, &call->plan);
    else if (step->kind == STEP_SIGNAL &&
             (step->counter == COUNTER_OUT || step->counter == COUNTER_SUM))
        call->last_sequence = tell_hosts(endpoint, NULL, 0, own_counter(endpoint, step->counter),
                                         counter_word(step->value));
}

static void forward_count(struct endpoint *endpoint, enum counter_name name, uint32_t least) {
    uint32_t word = atomic_load(own_counter(endpoint, name)), count = word - counter_word(0);
    if (count - endpoint->stages.forwarded[name] < least)
        return;
    endpoint->stages.forwarded[name] = count;
    tell_hosts(endpoint, NULL, 0, own_counter(endpoint, name), word);
}

void forward_room(struct endpoint *endpoint) {
    forward_count(endpoint, COUNTER_DOWN, 1);
    forward_count(endpoint, COUNTER_CHECKED, AGREEMENTS_AT_ONCE);
}

bool forward_is_done(const struct collective *call) {
    struct endpoint *endpoint = call->task.endpoint;
    const struct topology *topology = &endpoint->arena.topology;
    for (int host = 0; host < topology->hosts; host++)
        if (host != topology->host &&
            !net_is_acked(endpoint->net, relay_at(endpoint, host), call->last_sequence)) {
            wait_for_network(&endpoint->watch, &endpoint->stages.last_wait,
                             relay_at(endpoint, host));
            return false;
        }
    return true;
}
