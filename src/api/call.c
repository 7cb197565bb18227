#include "api/call.h"

#include "api/group.h"
#include "base/sized.h"
#include "base/types.h"
#include "comm/proof.h"
#include "device/device.h"

#define OPTIONS_0_1_SIZE SIZE_THROUGH(ferry_options, on_finish_context)

ferry_result check_comm(const char *name, const ferry_comm *comm) {
    if (!comm)
        return fail(FERRY_INVALID_ARGUMENT, "ferry_%s: comm is NULL", name);
    return comm_is_inherited(comm) ? fail_inherited(name) : FERRY_OK;
}

ferry_result wait_until_ready(ferry_comm *comm) {
    if (comm_is_ready(comm))
        return FERRY_OK;
    launch_collected();
    return comm_wait_until_ready(comm);
}

/* Ops that a group has collected came before the refusal, so they must not count it. */
void count_refusal(ferry_comm *comm, const char *reason) {
    launch_collected();
    if (comm_wait_until_ready(comm) == FERRY_OK)
        submit_refusal(&comm->submitter, reason);
}

ferry_result count_if_refused(ferry_comm *comm, ferry_result result) {
    bool is_refusal = result == FERRY_INVALID_ARGUMENT || result == FERRY_UNSUPPORTED;
    if (!is_refusal || !comm || comm_is_inherited(comm))
        return result;
    /* Waiting for the communicator's creation may replace the thread's message. */
    struct saved_error refusal = {0};
    error_save(&refusal, result);
    count_refusal(comm, refusal.message);
    return error_restore(&refusal);
}

static ferry_result check_options(struct call *call, ferry_options *converted) {
    if (call->options->size != sizeof *converted) {
        TRY(sized_copy(converted, sizeof *converted, OPTIONS_0_1_SIZE, call->options, call->name,
                       "options"));
        call->options = converted;
    }
    const ferry_options *options = call->options;
    if (options->request)
        *options->request = NULL;
    if (options->timeout_ms < 0)
        return refuse(call, "%s is negative", "options->timeout_ms");
    if (options->flags & ~(FERRY_JOINS_STREAM | FERRY_SCALAR_ON_DEVICE | FERRY_STREAM_MESSAGE))
        return refuse(call, "%s has a flag that Ferry " FERRY_VERSION " does not know",
                      "options->flags");
    if (options->request && call->is_in_group)
        return refuse(call, "%s must be NULL inside a group", "options->request");
    if (options->stream && !options->device)
        return refuse(call, "%s is given without options->device", "options->stream");
    return FERRY_OK;
}

static ferry_result check_capture(struct call *call, bool is_collective) {
    ferry_device *device = call->options->device;
    if (device && device->ops.is_capturing &&
        DEVICE_CALL(device, is_capturing, call->options->stream, &call->is_captured) != FERRY_OK)
        return arena_fail_here(&call->comm->arena, FERRY_DEVICE_ERROR);
    if (!call->is_captured)
        return FERRY_OK;
    if (is_collective && proof_is_due(call->comm, device)) {
        launch_collected();
        TRY(proof_run(call->comm, device));
    }
    if (submit_check_capture(&call->comm->submitter, device, call->options->stream) != FERRY_OK)
        return fail(FERRY_UNSUPPORTED, "ferry_%s: %s", call->name, ferry_last_error());
    if (call->options->on_finish)
        return fail(
            FERRY_UNSUPPORTED,
            "ferry_%s: options->on_finish cannot be captured, as a replay never calls Ferry",
            call->name);
    return FERRY_OK;
}

ferry_result call_begin(struct call *call, const char *name, bool is_collective, ferry_comm *comm,
                        ferry_dtype dtype, const ferry_options *options, ferry_options *converted) {
    static const ferry_options defaults = {.size = sizeof defaults};
    *call = (struct call){name, .options = options ? options : &defaults,
                          .is_in_group = group_is_open()};
    if (options)
        TRY(check_options(call, converted));
    TRY(check_comm(name, comm));
    TRY(wait_until_ready(comm));
    call->comm = comm;
    if ((unsigned)dtype >= DTYPE_COUNT)
        return refuse(call, "dtype is %d, which is no ferry_dtype", (int)dtype);
    call->element_bytes = dtype_size(dtype);
    if (arena_has_failed(&call->comm->arena))
        return notes_tell_failure(&comm->sched.notes);
    return check_capture(call, is_collective);
}

static void init_op(const struct call *call, struct user_op *op, bool is_on_heap) {
    const ferry_options *options = call->options;
    ferry_comm *comm = call->comm;
    struct run *run = &op->run;
    run_init(run, is_on_heap, options->device != NULL);
    run->op.device = options->device ? device_retain(options->device) : NULL;
    run->op.stream = options->stream;
    run->op.joins_stream = options->flags & FERRY_JOINS_STREAM || call->is_eager_kernel ||
                           !(options->request || call->is_in_group);
    run->record.is_unscheduled = call->is_captured || call->is_eager_kernel;
    run->record.is_eager = call->is_eager_kernel;
    run->op.timeout = options->timeout_ms ? from_milliseconds(options->timeout_ms) : comm->timeout;
    run->op.on_finish = options->on_finish;
    run->op.on_finish_context = options->on_finish_context;
    run->op.plan.limits = &comm->sched.limits;
    run->op.plan.topology = &comm->arena.topology;
    run->op.plan.rank = comm->arena.rank;
    run->op.plan.size = comm->arena.size;
    if (is_on_heap)
        sched_keep_owner(&comm->sched, run);
    op->comm = comm;
    op->next_in_request = NULL;
}

/* The request is made now, as nothing may fail once other ranks can see the op. */
ferry_result call_make_op(const struct call *call, struct user_op *on_stack, size_t extra_bytes,
                          struct user_op **op) {
    const ferry_options *options = call->options;
    bool is_on_heap = !on_stack || options->request || options->device || call->is_in_group;
    *op = is_on_heap ? malloc(sizeof **op + extra_bytes) : on_stack;
    ferry_result result = !*op               ? fail_system("cannot allocate a call")
                          : options->request ? request_create(options->request)
                                             : FERRY_OK;
    if (result == FERRY_OK) {
        init_op(call, *op, is_on_heap);
        return FERRY_OK;
    }
    if (is_on_heap)
        free(*op);
    arena_fail_here(&call->comm->arena, result);
    return result;
}

ferry_result call_end(const struct call *call, struct user_op *op, ferry_result checked) {
    if (checked == FERRY_OK && run_is_on_stack(&op->run))
        return user_op_run_blocking(op);
    if (checked == FERRY_OK && call->is_in_group) {
        request_add(group_request(), op);
        launch_later(op);
        return FERRY_OK;
    }
    ferry_request **own = call->options->request;
    ferry_result result = checked == FERRY_OK ? launch_now(op) : checked;
    if (result == FERRY_OK && own) {
        request_add(*own, op);
        return FERRY_OK;
    }
    if (own) {
        free(*own);
        *own = NULL;
    }
    if (result == FERRY_OK)
        result = user_op_join(op, op->run.op.stream);
    user_op_free(op);
    return result;
}
