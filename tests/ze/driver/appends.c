/* Turns each kind of append into a command. */
#include "lists.h"
#include "memory.h"
#include "modules.h"

#include <string.h>

/* Intel's header for this extension is C++. */
enum { WAIT_UNTIL_EQUAL = 1 };

static ze_result_t append_copy(ze_command_list_handle_t list, void *to, const void *from,
                               size_t bytes, ze_event_handle_t signal, uint32_t wait_count,
                               ze_event_handle_t *waits) {
    return append(list, (struct command){.copy = {.to = to, .from = from, .bytes = bytes}},
                  (struct append_events){signal, wait_count, waits});
}

static ze_result_t append_fill(ze_command_list_handle_t handle, void *to, const void *pattern,
                               size_t pattern_bytes, size_t bytes, ze_event_handle_t signal,
                               uint32_t wait_count, ze_event_handle_t *waits) {
    const struct list *list = object_from(handle, LIST);
    if (!pattern_bytes || (pattern_bytes & (pattern_bytes - 1)) ||
        pattern_bytes > (list->ordinal == COPY_ORDINAL ? 1 : LONGEST_PATTERN))
        return ZE_RESULT_ERROR_INVALID_SIZE;
    struct command command = {.copy = {.to = to, .bytes = bytes, .pattern_bytes = pattern_bytes}};
    memcpy(command.copy.pattern, pattern, pattern_bytes);
    return append(handle, command, (struct append_events){signal, wait_count, waits});
}

static ze_result_t append_barrier(ze_command_list_handle_t list, ze_event_handle_t signal,
                                  uint32_t wait_count, ze_event_handle_t *waits) {
    return append(list, (struct command){.is_barrier = true},
                  (struct append_events){signal, wait_count, waits});
}

static ze_result_t append_signal(ze_command_list_handle_t list, ze_event_handle_t event) {
    return append(list, (struct command){0}, (struct append_events){.signal = event});
}

static ze_result_t append_wait(ze_command_list_handle_t list, uint32_t count,
                               ze_event_handle_t *events) {
    return append_barrier(list, NULL, count, events);
}

static ze_result_t append_reset(ze_command_list_handle_t list, ze_event_handle_t event) {
    return append(list, (struct command){.event_to_reset = (struct event *)event},
                  (struct append_events){0});
}

static ze_result_t append_launch(ze_command_list_handle_t list, ze_kernel_handle_t kernel,
                                 const ze_group_count_t *groups, ze_event_handle_t signal,
                                 uint32_t wait_count, ze_event_handle_t *waits) {
    struct launch launch;
    TRY(prepare_launch(kernel, *groups, &launch));
    return append(list, (struct command){.launch = &launch},
                  (struct append_events){signal, wait_count, waits});
}

static ze_result_t append_launch_with_arguments(ze_command_list_handle_t list,
                                                ze_kernel_handle_t kernel, ze_group_count_t groups,
                                                ze_group_size_t size, void **arguments,
                                                const void *next, ze_event_handle_t signal,
                                                uint32_t wait_count, ze_event_handle_t *waits) {
    TRY(set_size_and_arguments(kernel, size, arguments));
    return append_launch(list, kernel, &groups, signal, wait_count, waits);
}

ze_result_t append_host_function(ze_command_list_handle_t list, void (*function)(void *),
                                 void *argument, const void *next, ze_event_handle_t signal,
                                 uint32_t wait_count, ze_event_handle_t *waits) {
    return append(list, (struct command){.host_function = function, .host_argument = argument},
                  (struct append_events){signal, wait_count, waits});
}

ze_result_t append_wait_on_memory(ze_command_list_handle_t list, const uint32_t *comparison,
                                  void *address, uint32_t value, ze_event_handle_t signal) {
    REQUIRE(*comparison == WAIT_UNTIL_EQUAL && !is_device_address(address),
            "only waits for a value in host memory are imitated");
    return append(list, (struct command){.awaited_word = address, .awaited_value = value},
                  (struct append_events){.signal = signal});
}

void set_appends(ze_command_list_dditable_t *table) {
    table->pfnAppendMemoryCopy = append_copy;
    table->pfnAppendMemoryFill = append_fill;
    table->pfnAppendBarrier = append_barrier;
    table->pfnAppendSignalEvent = append_signal;
    table->pfnAppendWaitOnEvents = append_wait;
    table->pfnAppendEventReset = append_reset;
    table->pfnAppendLaunchKernel = append_launch;
    table->pfnAppendLaunchKernelWithArguments = append_launch_with_arguments;
    table->pfnAppendHostFunction = append_host_function;
}
