/* What one rank has measured while the ranks proved their kernels. */
#pragma once

#include "base/settings.h"

struct proof_figures {
    enum mailbox_way way;
    uint64_t rounds;     /* whose results were checked */
    uint64_t words_seen; /* changes of a word that the CPU saw land whole */
    double abort_us;     /* from the CPU's store to the end of a kernel that had waited 0.1 s */
    double small_us;     /* an all-reduce of 10 KiB */
    double copies_us;    /* the least that host order would take for that */
    /* In GB/s: a large all-reduce's size over its time, and a kernel's traffic with the host. */
    double large_rate, store_rate, load_rate;
};
