/* The driver's own graphs, which record what is appended to immediate lists. A replay runs the
 * steps of all branches in the order of their recording. */
#pragma once

#include "lists.h"

/* Draws a list into a graph if the step waits for an event that was signalled there. */
ze_result_t follow_forks(struct list *list, const struct step *step);
void capture_step(struct list *list, const struct step *step);
void set_graph_calls(ze_command_list_dditable_t *table);
ze_result_t get_graph_id(ze_graph_handle_t handle, uint64_t *id);
