/* Ranks that all-reduce with Ferry's kernel, each on the card of its number. */
#pragma once

#include "probe.h"
#include "sums.h"

enum { SUM_COUNT = 64 << 10 };
#define MAILBOXES_BYTES round_up(2 * sizeof(struct sum_mailbox), 4096)

struct rank {
    struct sum sum;
    ze_command_list_handle_t list;
    ze_module_handle_t module;
    ze_kernel_handle_t kernel, meeting;
    int32_t *staged;
};

ze_result_t create_module(int card, const uint32_t *magic, ze_module_handle_t *module);
ze_result_t allocate_host(ze_context_handle_t context, const void *extension, size_t bytes,
                          void *memory);

/* `sum` needs only its rank, size, protocol and mailboxes. The kernels get `access` as their
 * indirect access. */
struct rank open_rank_with(struct sum sum, ze_kernel_indirect_access_flags_t access);
struct rank open_rank(struct sum sum);
void close_rank(const struct rank *rank);

/* These three only append. The first takes the input from `staged`, and the last leaves the output
 * there. */
void append_upload(const struct rank *rank, ze_command_list_handle_t list);
void append_sum(const struct rank *rank, ze_command_list_handle_t list);
void append_download(const struct rank *rank, ze_command_list_handle_t list);

void stage_input(const struct rank *rank, int round);
/* Stages that round's input, and appends all three to the rank's own list. */
void start_sum(const struct rank *rank, int round);
/* Waits for the rank's own list. */
bool has_right_sum(const struct rank *rank, int round);

/* Returns once the rank's kernel says that it waits for the other rank. */
void await_stall(const struct rank *rank);
/* Sets the abort bit, and waits for the rank's own list. */
void abort_sum(const struct rank *rank);
