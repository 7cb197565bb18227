/* Makes the sends and receives of a trial, and checks what has been received. */
#pragma once

#include "world.h"

/* Returns how many bytes a chunk of such a message takes, if the message is long. */
size_t message_chunk_bytes(struct message_spec spec);

/* Adds a send and its receive to the trial. Messages enter a channel in the order of these calls.
 */
void message_make(struct message_spec spec);
void message_check_output(const struct op *op);
