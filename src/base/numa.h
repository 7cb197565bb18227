/* Finds the memory and the cores that are near a card. Placement is only a hint to the kernel. */
#pragma once

#include <sched.h>
#include <stdbool.h>

struct numa_home {
    bool is_known;
    int node;
    cpu_set_t cores;
};

/* Returns the NUMA node of the device at a PCI address. `root` is a prefix for /sys, "" outside
 * tests. */
struct numa_home numa_home_of(const char *root, const char *pci);

/* Makes this thread's new pages come from that node, unless the user has set a policy. If it
 * returns true, the caller must call numa_end_preference. */
bool numa_prefer(const struct numa_home *home);
void numa_end_preference(void);
