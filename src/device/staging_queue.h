/* One queue of the staging layer. Any thread may use it. No call waits for the card, except after a
 * failure. */
#pragma once

#include "device/staging.h"

struct staging_queue;

const char *staging_queue_create(const struct staging_config *config, struct staging_queue **queue);
void staging_queue_destroy(struct staging_queue *queue);

const char *staging_queue_copy(struct staging_queue *queue, struct copy copy, bool bounces);
/* Gives the number of copies queued so far. */
uint64_t staging_queue_count(struct staging_queue *queue);
/* Advances the queue, and tells whether its first `count` copies have completed. */
const char *staging_queue_query(struct staging_queue *queue, uint64_t count, bool *done);

/* Asks the driver at intervals whether the card is lost. `*since` keeps the time between calls, and
 * is 0 at the start of a wait. */
const char *staging_check_health(const struct staging_config *config, int64_t *since);
