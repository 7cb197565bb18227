/* The memory and the cores that are near a card. All of it is advice, which may come to nothing. */
#pragma once

#include <sched.h>
#include <stdbool.h>

struct numa_home {
    bool is_known;
    int node;
    cpu_set_t cores;
};

/* For a PCI address. `root` goes before /sys, and is "" but in tests. */
struct numa_home numa_home_of(const char *root, const char *pci);

/* Makes this thread's new pages come from that node, unless the user has set a policy. If it gives
 * true, numa_end_preference must follow. */
bool numa_prefer(const struct numa_home *home);
void numa_end_preference(void);
