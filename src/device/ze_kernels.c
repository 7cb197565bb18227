/* The kernels run in a framework's streams, through its `launch`, or else on the caller's command
 * lists. A graph of any kind records such a launch like other work. */
#include "device/ze_kernels.h"

#include "device/idle.h"
#include "device/kernels/spirv_options.h"
#include "device/ze_cards.h"
#include "device/ze_mailboxes.h"

#include <stdlib.h>

/* The driver compiles this for the card, and keeps the result in its cache. */
__asm__(".pushsection .rodata\n"
        ".balign 4\n"
        "kernels_spirv: .incbin \"" KERNELS_SPIRV "\"\n"
        "kernels_spirv_end:\n"
        ".popsection");
extern const uint8_t kernels_spirv[] __attribute__((visibility("hidden")));
extern const uint8_t kernels_spirv_end[] __attribute__((visibility("hidden")));

static const uint32_t lanes[KERNEL_NAMES] = {SPIRV_COLLECTIVE_LANES, SPIRV_MESSAGES_LANES,
                                             SPIRV_MEETING_LANES};

struct state_memory {
    struct state_memory *next;
    void *address;
    bool is_taken;
};

/* The staging layer holds both devices for as long as this exists. */
struct ze_kernels {
    ferry_device *driver, *framework;
    const struct ze_open_card *open;
    bool has_page_faults;
    pthread_mutex_t lock; /* guards the rest, and the kernels' arguments */
    ze_context lone_context;
    ze_module module;
    ze_kernel kernels[KERNEL_NAMES];
    struct state_memory *states;
};

#define ZE_TRY(...)                                                                                \
    do {                                                                                           \
        const char *failure = ZE_CALL(__VA_ARGS__);                                                \
        if (failure)                                                                               \
            return failure;                                                                        \
    } while (0)

/* ---- Loading ---- */

static const char *create_kernel(struct ze_kernels *all, int name) {
    static const char *const entries[KERNEL_NAMES] = KERNEL_ENTRIES;
    struct ze_kernel_desc desc = {.stype = L0_STRUCTURE_TYPE_KERNEL_DESC,
                                  .pKernelName = entries[name]};
    if (!all->kernels[name])
        ZE_TRY(zeKernelCreate, all->module, &desc, &all->kernels[name]);
    ZE_TRY(zeKernelSetGroupSize, all->kernels[name], lanes[name], 1, 1);
    return ZE_CALL(zeKernelSetIndirectAccess, all->kernels[name],
                   L0_KERNEL_INDIRECT_ACCESS_FLAG_HOST | L0_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE |
                       L0_KERNEL_INDIRECT_ACCESS_FLAG_SHARED);
}

static const char *load_locked(struct ze_kernels *all) {
    void *context = all->open->context, *device = all->open->card.device;
    ze_device card = device;
    struct ze_context_desc lone = {.stype = L0_STRUCTURE_TYPE_CONTEXT_DESC};
    struct ze_module_desc code = {.stype = L0_STRUCTURE_TYPE_MODULE_DESC,
                                  .format = L0_MODULE_FORMAT_IL_SPIRV,
                                  .inputSize = (size_t)(kernels_spirv_end - kernels_spirv),
                                  .pInputModule = kernels_spirv,
                                  .pBuildFlags = SPIRV_BUILD_OPTIONS};
    const char *reason =
        all->framework ? DEVICE_OP(all->framework, level_zero_handles, &context, &device) : NULL;
    if (reason || all->kernels[KERNEL_NAMES - 1])
        return reason;
    if (!all->lone_context)
        ZE_TRY(zeContextCreateEx, all->open->card.driver, &lone, 1, &card, &all->lone_context);
    ze_module module = all->module;
    if (!module)
        ZE_TRY(zeModuleCreate, context, device, &code, &module, NULL);
    all->module = module;
    for (int name = 0; name < KERNEL_NAMES && !reason; name++)
        reason = create_kernel(all, name);
    return reason;
}

static const char *load(void *context) {
    struct ze_kernels *all = context;
    pthread_mutex_lock(&all->lock);
    const char *reason = load_locked(all);
    pthread_mutex_unlock(&all->lock);
    return reason;
}

/* ---- Launching ---- */

/* The caller's list need not be in order, hence the barrier. */
static const char *append(struct ze_kernels *all, void *list, const ferry_launch *launch) {
    pthread_mutex_lock(&all->lock);
    const char *reason = ZE_CALL(zeKernelSetArgumentValue, launch->kernel, 0,
                                 launch->argument_bytes, launch->argument);
    if (!reason)
        reason = ZE_CALL(zeCommandListAppendLaunchKernel, list, launch->kernel,
                         &(struct ze_group_count){launch->groups, 1, 1}, NULL, 0, NULL);
    pthread_mutex_unlock(&all->lock);
    return reason ? reason : ZE_CALL(zeCommandListAppendBarrier, list, NULL, 0, NULL);
}

static const char *launch(void *context, void *stream, const struct kernel_launch *whole) {
    struct ze_kernels *all = context;
    const char *reason =
        all->framework ? NULL : ZE_CALL(zeCommandListAppendBarrier, stream, NULL, 0, NULL);
    for (uint32_t index = 0; index < kernel_part_count(whole) && !reason; index++) {
        struct kernel_launch part = kernel_part(whole, index);
        ferry_launch given = {all->module,
                              all->kernels[part.name],
                              (uint32_t)part.blocks,
                              lanes[part.name],
                              part.parameters,
                              part.name == KERNEL_FOR_MESSAGES ? sizeof(struct kernel_messages)
                                                               : sizeof(struct kernel_collective)};
        reason = all->framework ? DEVICE_OP(all->framework, launch, stream, &given)
                                : append(all, stream, &given);
    }
    idle_note_work();
    return reason;
}

static bool takes_launches(void *context, void *stream) {
    const struct ze_kernels *all = context;
    uint32_t ordinal;
    return all->framework || (stream && ze.zeCommandListGetOrdinal &&
                              !ZE_CALL(zeCommandListGetOrdinal, stream, &ordinal) && ordinal < 32 &&
                              all->open->compute_ordinals >> ordinal & 1);
}

/* Neither SYCL nor the driver numbers its captures. */
static const char *capture_of(void *context, void *stream, uint64_t *capture) {
    const struct ze_kernels *all = context;
    bool is_capturing = false;
    const char *reason = DEVICE_OP(all->framework ? all->framework : all->driver, is_capturing,
                                   stream, &is_capturing);
    *capture = is_capturing;
    return reason;
}

static const char *capture(void *context, void *stream, const struct kernel_launch *whole,
                           void *const *chains, int chain_count, void **events, int event_count) {
    (void)chains, (void)chain_count, (void)events, (void)event_count;
    return launch(context, stream, whole);
}

static const char *queue_create(void *context, void **queue) {
    const struct ze_kernels *all = context;
    if (all->framework)
        return DEVICE_OP(all->framework, queue_create, queue);
    struct ze_command_queue_desc desc = {.stype = L0_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
                                         .ordinal =
                                             (uint32_t)__builtin_ctz(all->open->compute_ordinals),
                                         .flags = L0_COMMAND_QUEUE_FLAG_IN_ORDER,
                                         .mode = L0_COMMAND_QUEUE_MODE_ASYNCHRONOUS};
    return ZE_CALL(zeCommandListCreateImmediate, all->open->context, all->open->card.device, &desc,
                   (ze_command_list *)queue);
}

static void queue_destroy(void *context, void *queue) {
    const struct ze_kernels *all = context;
    DEVICE_OP(all->framework ? all->framework : all->driver, queue_destroy, queue);
}

/* ---- Memory ---- */

static const char *mailboxes_open(void *context, struct mailboxes *mailboxes) {
    const struct ze_kernels *all = context;
    if (mailboxes->way == MAILBOX_MEMMAP && all->has_page_faults)
        return "the driver's page faults are on, with which a page that moves can reset the card";
    const char *reason = ze_mailboxes_open(all->lone_context, mailboxes);
    /* A kernel that touched memory which the driver had not mapped would reset the card. */
    return reason ? reason
                  : ZE_CALL(zeContextMakeMemoryResident, all->lone_context, all->open->card.device,
                            mailboxes->base, mailboxes->bytes);
}

static void mailboxes_close(void *context, struct mailboxes *mailboxes) {
    if (mailboxes->base)
        ze.zeMemFree(((const struct ze_kernels *)context)->lone_context, mailboxes->base);
    mailboxes->base = NULL;
}

static const char *add_state(struct ze_kernels *all) {
    struct state_memory *state = calloc(1, sizeof *state);
    const char *reason = !state ? "out of memory"
                                : DEVICE_OP(all->driver, memory_allocate,
                                            sizeof(struct kernel_state), &state->address);
    if (reason) {
        free(state);
        return reason;
    }
    state->next = all->states;
    all->states = state;
    return NULL;
}

static const char *state_take(void *context, void **address) {
    struct ze_kernels *all = context;
    pthread_mutex_lock(&all->lock);
    struct state_memory *state = all->states;
    while (state && state->is_taken)
        state = state->next;
    const char *reason = state ? NULL : add_state(all);
    if (!reason) {
        state = state ? state : all->states;
        state->is_taken = true;
        *address = state->address;
    }
    pthread_mutex_unlock(&all->lock);
    return reason;
}

static void state_give_back(void *context, void *address) {
    struct ze_kernels *all = context;
    pthread_mutex_lock(&all->lock);
    for (struct state_memory *state = all->states; state; state = state->next)
        state->is_taken &= state->address != address;
    pthread_mutex_unlock(&all->lock);
}

/* ---- The table ---- */

static const char *check_health(void *context) {
    return ze_card_health(((const struct ze_kernels *)context)->open);
}

static void close_kernels(void *context) {
    struct ze_kernels *all = context;
    for (struct state_memory *state; (state = all->states); free(state)) {
        all->states = state->next;
        DEVICE_OP(all->driver, memory_free, state->address);
    }
    for (int name = 0; name < KERNEL_NAMES; name++)
        if (all->kernels[name])
            ze.zeKernelDestroy(all->kernels[name]);
    if (all->module)
        ze.zeModuleDestroy(all->module);
    if (all->lone_context)
        ze.zeContextDestroy(all->lone_context);
    free(all);
}

static const struct kernel_ops ze_kernel_ops = {
    .load = load,
    .launch = launch,
    .capture_of = capture_of,
    .capture = capture,
    .takes_launches = takes_launches,
    .queue_create = queue_create,
    .queue_destroy = queue_destroy,
    .mailboxes_open = mailboxes_open,
    .mailboxes_close = mailboxes_close,
    .state_take = state_take,
    .state_give_back = state_give_back,
    .check_health = check_health,
    .close = close_kernels,
};

void ze_add_kernels(ferry_device *device, ferry_device *framework, const struct card *card) {
    const struct ze_open_card *open = device->inner->context;
    bool can_launch = !framework || (framework->ops.level_zero_handles && framework->ops.launch &&
                                     framework->ops.is_capturing);
    struct ze_kernels *all = can_launch && open->compute_ordinals ? malloc(sizeof *all) : NULL;
    if (!all)
        return;
    *all = (struct ze_kernels){device->inner, framework, open, card->has_page_faults,
                               .lock = PTHREAD_MUTEX_INITIALIZER};
    device->kernels = &ze_kernel_ops;
    device->kernel_context = all;
}
