/* A link's periodic work: heartbeats and flight records, and telling the communicators on it of an
 * outage, a break or a peer's end. */
#pragma once

#include "net/link.h"

/* Needs the network's lock. */
void link_watch(struct link *link, int64_t now);
