/* A small send finishes before its receive is posted, so no error tells of a message that is never
 * received. It is reported when its sender or its receiver leaves. */
#pragma once

#include "shm/arena.h"

/* Call this after the rank's departure is visible. If a sender and a receiver leave at the same
 * time, at least one of them then reports. */
void report_unreceived(struct arena *arena);
