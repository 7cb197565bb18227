/* How many cores this process may really use. */
#pragma once

#include <sched.h>
#include <stdint.h>

struct cores {
    cpu_set_t allowed;
    int32_t quota;        /* whole cores, by the tightest cgroup above the process */
    uint32_t cache_bytes; /* of one core's own; 0 if unknown */
};

/* `root` goes before /proc and /sys, and is "" but in tests. */
void cores_survey(const char *root, struct cores *cores);

/* Notes what one communicator leaves each rank. The most crowded one decides. */
void cores_note_share(int share);
/* Whole cores for each rank; 0 if ranks outnumber them. */
int cores_per_rank(void);
