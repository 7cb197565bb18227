#include "modules.h"

#include "cards.h"
#include "faults.h"
#include "plan/kernel_protocol.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPIRV_MAGIC UINT32_C(0x07230203)
enum { SUB_GROUP_SIZE = 16 };

struct module {
    struct object object;
    const struct card *card;
};

struct build_log {
    struct object object;
    const char *text;
};

struct kernel {
    struct object object;
    const struct program *program;
    ze_kernel_indirect_access_flags_t indirect_access;
    bool has_group_size, has_argument;
    char argument[MAX_ARGUMENT_BYTES];
};

/* The two-call convention for text, whose length includes the terminator. */
static ze_result_t give_text(const char *text, size_t *length, char *to) {
    if (to && *length)
        snprintf(to, *length, "%s", text);
    else
        *length = strlen(text) + 1;
    return ZE_RESULT_SUCCESS;
}

/* ---- Modules ---- */

/* Gives why the module does not build, or NULL. Intel's compiler refuses a whole module for one
 * kernel whose arguments are too large. */
static const char *build(const ze_module_desc_t *wanted) {
    uint32_t magic = 0;
    if (wanted->inputSize >= sizeof magic)
        memcpy(&magic, wanted->pInputModule, sizeof magic);
    if (wanted->format != ZE_MODULE_FORMAT_IL_SPIRV || magic != SPIRV_MAGIC)
        return "error: the input is not SPIR-V";
    for (const struct program *program = programs; program->name; program++)
        if (program->argument_bytes > MAX_ARGUMENT_BYTES)
            return "error: a kernel's arguments are larger than 2048 bytes";
    return fires(NO_MODULE) ? "error: the compiler failed" : NULL;
}

static ze_result_t create_module(ze_context_handle_t context_handle, ze_device_handle_t card_handle,
                                 const ze_module_desc_t *wanted, ze_module_handle_t *handle,
                                 ze_module_build_log_handle_t *log_handle) {
    LOCK_UNTIL_RETURN();
    struct context *context = object_from(context_handle, CONTEXT);
    const struct card *card = card_in(context, card_handle);
    REQUIRE_STYPE(wanted, MODULE_DESC);
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    const char *error = build(wanted);
    if (log_handle) {
        struct build_log *log = object_create(BUILD_LOG, sizeof *log, NULL);
        log->text = error ? error : "";
        *log_handle = (ze_module_build_log_handle_t)log;
    }
    if (error)
        return ZE_RESULT_ERROR_MODULE_BUILD_FAILURE;
    struct module *module = object_create(MODULE, sizeof *module, &context->object);
    module->card = card;
    *handle = (ze_module_handle_t)module;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t destroy_module(ze_module_handle_t handle) {
    LOCK_UNTIL_RETURN();
    object_destroy(object_from(handle, MODULE));
    return card_status();
}

static ze_result_t get_module_properties(ze_module_handle_t handle,
                                         ze_module_properties_t *properties) {
    LOCK_UNTIL_RETURN();
    object_from(handle, MODULE);
    REQUIRE_STYPE(properties, MODULE_PROPERTIES);
    properties->flags = 0;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_kernel_names(ze_module_handle_t handle, uint32_t *count,
                                    const char **names) {
    LOCK_UNTIL_RETURN();
    object_from(handle, MODULE);
    uint32_t available = 0;
    while (programs[available].name)
        available++;
    for (uint32_t i = items_to_fill(count, names, available); i-- > 0;)
        names[i] = programs[i].name;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_log_text(ze_module_build_log_handle_t handle, size_t *length, char *text) {
    LOCK_UNTIL_RETURN();
    const struct build_log *log = object_from(handle, BUILD_LOG);
    return give_text(log->text, length, text);
}

static ze_result_t destroy_log(ze_module_build_log_handle_t handle) {
    LOCK_UNTIL_RETURN();
    object_destroy(object_from(handle, BUILD_LOG));
    return ZE_RESULT_SUCCESS;
}

/* ---- Kernels ---- */

static ze_result_t create_kernel(ze_module_handle_t module_handle, const ze_kernel_desc_t *wanted,
                                 ze_kernel_handle_t *handle) {
    LOCK_UNTIL_RETURN();
    struct object *module = object_from(module_handle, MODULE);
    REQUIRE_STYPE(wanted, KERNEL_DESC);
    const struct program *program = programs;
    while (program->name && strcmp(program->name, wanted->pKernelName) != 0)
        program++;
    if (!program->name)
        return ZE_RESULT_ERROR_INVALID_KERNEL_NAME;
    TRY(take_resources(ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY));
    struct kernel *kernel = object_create(KERNEL, sizeof *kernel, module);
    kernel->program = program;
    *handle = (ze_kernel_handle_t)kernel;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t destroy_kernel(ze_kernel_handle_t handle) {
    LOCK_UNTIL_RETURN();
    struct object *kernel = object_from(handle, KERNEL);
    REQUIRE(!is_launch_queued(kernel), "kernel destroyed while queued work uses it");
    object_destroy(kernel);
    return card_status();
}

static ze_result_t get_kernel_properties(ze_kernel_handle_t handle,
                                         ze_kernel_properties_t *properties) {
    LOCK_UNTIL_RETURN();
    object_from(handle, KERNEL);
    REQUIRE_STYPE(properties, KERNEL_PROPERTIES);
    *properties = (ze_kernel_properties_t){.stype = properties->stype,
                                           .pNext = properties->pNext,
                                           .numKernelArgs = 1,
                                           .maxSubgroupSize = SUB_GROUP_SIZE,
                                           .maxNumSubgroups = MAX_GROUP_SIZE / SUB_GROUP_SIZE,
                                           .localMemSize = sizeof(struct kernel_scratch)};
    ze_kernel_max_group_size_properties_ext_t *most =
        chained(properties->pNext, ZE_STRUCTURE_TYPE_KERNEL_MAX_GROUP_SIZE_EXT_PROPERTIES);
    if (most)
        most->maxGroupSize = MAX_GROUP_SIZE;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t get_kernel_name(ze_kernel_handle_t handle, size_t *length, char *name) {
    LOCK_UNTIL_RETURN();
    const struct kernel *kernel = object_from(handle, KERNEL);
    return give_text(kernel->program->name, length, name);
}

/* The size is only checked: the lanes of tests/c/sim choose their own number for each launch. */
static ze_result_t set_group_size(ze_kernel_handle_t handle, uint32_t x, uint32_t y, uint32_t z) {
    LOCK_UNTIL_RETURN();
    struct kernel *kernel = object_from(handle, KERNEL);
    if (!x || (uint64_t)x * y * z > MAX_GROUP_SIZE)
        return ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION;
    REQUIRE(y == 1 && z == 1, "only groups of one dimension are imitated");
    kernel->has_group_size = true;
    return ZE_RESULT_SUCCESS;
}

/* Intel's driver takes an argument of the wrong size, and the kernel then reads garbage. */
static ze_result_t set_argument(ze_kernel_handle_t handle, uint32_t index, size_t bytes,
                                const void *value) {
    LOCK_UNTIL_RETURN();
    struct kernel *kernel = object_from(handle, KERNEL);
    if (index > 0)
        return ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX;
    if (bytes > MAX_ARGUMENT_BYTES)
        return ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE;
    REQUIRE(value && bytes == kernel->program->argument_bytes,
            "%s takes an argument of %zu bytes, not %zu", kernel->program->name,
            kernel->program->argument_bytes, bytes);
    memcpy(kernel->argument, value, bytes);
    kernel->has_argument = true;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t set_indirect_access(ze_kernel_handle_t handle,
                                       ze_kernel_indirect_access_flags_t flags) {
    LOCK_UNTIL_RETURN();
    struct kernel *kernel = object_from(handle, KERNEL);
    kernel->indirect_access |= flags;
    return ZE_RESULT_SUCCESS;
}

static ze_result_t set_offset(ze_kernel_handle_t handle, uint32_t x, uint32_t y, uint32_t z) {
    REQUIRE(!x && !y && !z, "global offsets are not imitated");
    return ZE_RESULT_SUCCESS;
}

ze_result_t set_size_and_arguments(ze_kernel_handle_t handle, ze_group_size_t size,
                                   void **arguments) {
    const struct kernel *kernel = object_from(handle, KERNEL);
    TRY(set_group_size(handle, size.groupSizeX, size.groupSizeY, size.groupSizeZ));
    if (!arguments)
        return ZE_RESULT_ERROR_INVALID_NULL_POINTER;
    return set_argument(handle, 0, kernel->program->argument_bytes, arguments[0]);
}

ze_result_t prepare_launch(ze_kernel_handle_t handle, ze_group_count_t groups,
                           struct launch *launch) {
    LOCK_UNTIL_RETURN();
    struct kernel *kernel = object_from(handle, KERNEL);
    const struct module *module = object_from(kernel->object.owner, MODULE);
    const char *name = kernel->program->name;
    REQUIRE(kernel->has_group_size && kernel->has_argument,
            "%s is launched without a group size or an argument", name);
    /* The addresses inside an argument are hidden from the driver. */
    unsigned needed = ZE_KERNEL_INDIRECT_ACCESS_FLAG_HOST | ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE;
    REQUIRE((kernel->indirect_access & needed) == needed,
            "%s is launched without indirect access to host and device memory", name);
    REQUIRE(groups.groupCountX && groups.groupCountY == 1 && groups.groupCountZ == 1,
            "only launches of one dimension are imitated");
    launch->kernel = &kernel->object;
    launch->program = kernel->program;
    launch->card = module->card;
    launch->groups = groups.groupCountX;
    memcpy(launch->argument, kernel->argument, sizeof launch->argument);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetModuleProcAddrTable(ze_api_version_t version, ze_module_dditable_t *table) {
    table->pfnCreate = create_module;
    table->pfnDestroy = destroy_module;
    table->pfnGetProperties = get_module_properties;
    table->pfnGetKernelNames = get_kernel_names;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetModuleBuildLogProcAddrTable(ze_api_version_t version,
                                             ze_module_build_log_dditable_t *table) {
    table->pfnGetString = get_log_text;
    table->pfnDestroy = destroy_log;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetKernelProcAddrTable(ze_api_version_t version, ze_kernel_dditable_t *table) {
    table->pfnCreate = create_kernel;
    table->pfnDestroy = destroy_kernel;
    table->pfnGetProperties = get_kernel_properties;
    table->pfnGetName = get_kernel_name;
    table->pfnSetGroupSize = set_group_size;
    table->pfnSetArgumentValue = set_argument;
    table->pfnSetIndirectAccess = set_indirect_access;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeGetKernelExpProcAddrTable(ze_api_version_t version, ze_kernel_exp_dditable_t *table) {
    table->pfnSetGlobalOffsetExp = set_offset;
    return ZE_RESULT_SUCCESS;
}
