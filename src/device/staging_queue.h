/* One queue of a relay. Any thread may use it. No call waits for the card, except after a failure.
 */
#pragma once

#include "device/staging.h"

struct staging_queue;

const char *staging_queue_create(const struct staging_config *config, struct staging_queue **queue);
void staging_queue_destroy(struct staging_queue *queue);

const char *staging_queue_copy(struct staging_queue *queue, struct copy copy, bool bounces);
/* How many copies it has been given. */
uint64_t staging_queue_count(struct staging_queue *queue);
/* Whether the first `count` of them have landed. */
const char *staging_queue_query(struct staging_queue *queue, uint64_t count, bool *done);

/* For a wait that has lasted since `*since` (0 at first): now and then asks if the card is lost. */
const char *staging_check_health(const struct staging_config *config, int64_t *since);
