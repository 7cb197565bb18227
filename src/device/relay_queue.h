/* One queue of a relay. Any thread may use it. No call waits for the card, except after a failure.
 */
#pragma once

#include "device/relay.h"

struct relay_queue;

const char *relay_queue_create(const struct relay_parts *parts, struct relay_queue **queue);
void relay_queue_destroy(struct relay_queue *queue);

const char *relay_queue_copy(struct relay_queue *queue, struct copy copy, bool bounces);
/* How many copies it has been given. */
uint64_t relay_queue_count(struct relay_queue *queue);
/* Whether the first `count` of them have landed. */
const char *relay_queue_query(struct relay_queue *queue, uint64_t count, bool *done);

/* For a wait that has lasted since `*since` (0 at first): now and then asks if the card is lost. */
const char *relay_check_health(const struct relay_parts *parts, int64_t *since);
