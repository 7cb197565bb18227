/* The public point-to-point calls. */
#include "api/call.h"

static ferry_result choose_path(struct call *call) {
    const ferry_options *options = call->options;
    if (!(options->flags & FERRY_STREAM_MESSAGE) || !options->device || call->is_captured)
        return FERRY_OK;
    if (options->on_finish)
        return refuse(call, "%s must be NULL under FERRY_STREAM_MESSAGE", "options->on_finish");
    return submit_choose_for_message(&call->comm->submitter, options->device,
                                     &call->is_eager_kernel);
}

static ferry_result run(bool sends, void *buffer, size_t count, ferry_dtype dtype, int peer,
                        ferry_comm *comm, const ferry_options *options) {
    const char *name = sends ? "send" : "recv";
    struct call call;
    uint64_t bytes;
    ferry_options converted;
    HOLD_IF_PENDING(comm);
    TRY(call_begin(&call, name, false, comm, dtype, options, &converted));
    TRY(call_check_count(&call, "count", count, &bytes));
    TRY(call_check_buffer(&call, name, buffer, bytes));
    if (sends || peer != FERRY_ANY_RANK)
        TRY(call_check_rank(&call, "peer", peer));
    else if (call.options->device)
        return fail(FERRY_UNSUPPORTED, "ferry_recv: receiving from any rank needs host memory");
    TRY(choose_path(&call));

    struct user_op on_stack, *made;
    TRY(call_make_op(&call, &on_stack, 0, &made));
    struct op *op = &made->run.op;
    made->message.buffer = buffer;
    op->send = (const char **)&made->message.buffer;
    op->recv = &made->message.buffer;
    op->source = sends ? NULL : call.options->source;
    op->plan.descriptor = (struct descriptor){.bytes = bytes,
                                              .kind = sends ? KIND_SEND : KIND_RECV,
                                              .dtype = dtype,
                                              .on_device = op->device != NULL};
    op->plan.peer = peer;
    op->plan.tag = call.options->tag;
    return call_end(&call, made, FERRY_OK);
}

ferry_result ferry_send(const void *send, size_t count, ferry_dtype dtype, int peer,
                        ferry_comm *comm, const ferry_options *options) {
    return run(true, (void *)send, count, dtype, peer, comm, options);
}

ferry_result ferry_recv(void *recv, size_t count, ferry_dtype dtype, int peer, ferry_comm *comm,
                        const ferry_options *options) {
    return run(false, recv, count, dtype, peer, comm, options);
}
