#include "messages.h"

#include "arenas.h"
#include "selection.h"
#include "stages.h"

/* Until STEP_CHECK, a receive assumes that the sender's data is in the same kind of memory as its
 * own, as in src/sched/messages.c. */
static struct plan plan_of(struct message_spec spec, bool sends) {
    int rank = sends ? spec.sender : spec.receiver;
    bool on_device = sends ? spec.from_device : spec.to_device;
    struct plan plan = {
        {spec.bytes, .kind = sends ? KIND_SEND : KIND_RECV, .on_device = on_device},
        &world.limits,
        &world.topologies[host_of(rank)],
        rank,
        .size = world.size,
    };
    plan.peer = sends ? spec.receiver : spec.sender;
    plan.tag = spec.is_tagged;
    plan.sender_is_on_device = on_device;
    return plan;
}

size_t message_chunk_bytes(struct message_spec spec) {
    struct plan plan = plan_of(spec, true);
    plan_cut(&plan, 1024 * MIB);
    return plan.slice_bytes;
}

static void make_run(struct op *op, bool sends) {
    struct message_spec spec = op->message;
    struct run *run = &op->runs[sends ? SENDER : RECEIVER];
    *run = (struct run){plan_of(spec, sends), .op = op};
    run->rank = &world.ranks[run->plan.rank];
    run->pair = pair_at(run->rank->host, &spec);
    run->is_cut = run->plan.sender_is_on_device == spec.from_device;
    run->memory = allocate(spec.bytes);
    for (size_t i = 0; i < spec.bytes / sizeof(word); i++)
        run->memory[i] = sends ? input_word(op, spec.sender, 0, i) : POISON;
    run->send = run->recv = allocate(sizeof(word *));
    run->send[0] = run->memory;
    selection_cut(&run->plan, spec.bytes);
    stages_add_run(run);
}

void message_make(struct message_spec spec) {
    struct op *op = world_add_op(2);
    op->is_message = true;
    op->message = spec;
    make_run(op, true);
    make_run(op, false);
}

void message_check_output(const struct op *op) {
    const struct run *receive = &op->runs[RECEIVER];
    REQUIRE(receive->is_checked);
    for (size_t i = 0; i < op->message.bytes / sizeof(word); i++)
        REQUIRE(receive->memory[i] == input_word(op, op->message.sender, 0, i));
}
