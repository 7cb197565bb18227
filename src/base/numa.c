#include "base/numa.h"

#include "base/kernel_file.h"

#include <ctype.h>
#include <linux/mempolicy.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The node mask is one word, so higher nodes count as unknown. */
enum { MAX_NODES = 64 };

/* Parses a list of cores such as "0-15,32-47". */
static void parse_cores(char *list, cpu_set_t *cores) {
    for (; isdigit((unsigned char)*list); list += *list == ',') {
        unsigned long core = strtoul(list, &list, 10);
        unsigned long last = *list == '-' ? strtoul(list + 1, &list, 10) : core;
        for (; core <= last && core < CPU_SETSIZE; core++)
            CPU_SET(core, cores);
    }
}

struct numa_home numa_home_of(const char *root, const char *pci) {
    struct numa_home home = {0};
    char text[4096];
    kernel_file_read(text, sizeof text, "%s/sys/bus/pci/devices/%s/numa_node", root, pci);
    unsigned long node = strtoul(text, NULL, 10);
    if (!isdigit((unsigned char)*text) || node >= MAX_NODES)
        return home;
    home.is_known = true;
    home.node = (int)node;
    kernel_file_read(text, sizeof text, "%s/sys/bus/pci/devices/%s/local_cpulist", root, pci);
    parse_cores(text, &home.cores);
    return home;
}

bool numa_prefer(const struct numa_home *home) {
    int mode = 0;
    unsigned long nodes = 1UL << home->node;
    /* Pass one more than the mask's bits, as set_mempolicy reads one bit fewer than it is told. */
    return home->is_known && syscall(SYS_get_mempolicy, &mode, NULL, 0, NULL, 0) == 0 &&
           mode == MPOL_DEFAULT &&
           syscall(SYS_set_mempolicy, MPOL_PREFERRED, &nodes, MAX_NODES + 1) == 0;
}

void numa_end_preference(void) {
    syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0);
}
