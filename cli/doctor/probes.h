/* Facts that sysfs and procfs lack, and that only the live machine can give. Numbers may be UNKNOWN
 * and texts empty. A snapshot keeps all of them in one file. */
#pragma once

#include "machine/machine.h"

#include <stdio.h>

enum { NAME_BYTES = 96, FAILURE_BYTES = 256 };
#define PROBES_FILE "ferry-probes"

struct listed_card {
    pci_address address;
    int64_t memory_bytes;
    bool is_integrated;
    char name[NAME_BYTES];
};

/* A driver's own list of cards. If it was not asked, there is neither a card nor a failure. */
struct listing {
    int count;
    struct listed_card cards[MAX_GPUS];
    char version[NAME_BYTES], failure[FAILURE_BYTES];
};

struct mirror_trial {
    int64_t has_context; /* 0 if the driver refused a context over all cards */
    int64_t device_bytes, host_bytes;
    char failure[FAILURE_BYTES];
};

struct probes {
    struct listing ze, cuda;
    int64_t runtime_build;
    struct mirror_trial plain, cured;
    /* 0 if the cured trial ran with the key that denies peer access. Ferry 0.1.0 left this UNKNOWN,
     * and set that key unless the environment had a cure already. */
    int64_t cured_keeps_peer_access;
    int64_t logged_guc_version; /* the oldest in the kernel's log */
    int64_t denied_nodes;       /* how many render nodes this user cannot open */
    int64_t has_pidfd_getfd;
    int64_t shm_bytes, shm_free_bytes;
    int64_t torch_version, torch_is_for_xpu, oneccl_version;
};

void probes_clear(struct probes *probes);
void probes_read(struct probes *probes, const struct root *root);
/* Writes the probes' file, without any path that a driver's message holds. */
void probes_write(const struct probes *probes, FILE *file);

/* Runs every probe except the mirror trials. Each driver gets `timeout`. */
void probe_machine(struct probes *probes, const struct machine *machine, int64_t timeout);
/* Finds versions from the folder names of installed packages, without running Python. */
void probe_python(struct probes *probes);
/* Runs the mirror trial without and with the cure. `room` is the host RAM that may still be
 * taken. */
void probe_mirror(struct probes *probes, int64_t room, int64_t timeout);

static inline enum presence trial_verdict(const struct mirror_trial *trial) {
    if (trial->device_bytes <= 0 || trial->host_bytes == UNKNOWN)
        return PRESENCE_UNKNOWN;
    return trial->host_bytes >= trial->device_bytes / 2 ? PRESENT : ABSENT;
}

/* Whether the cured trial may have passed only because peer access was off. Such a trial says
 * nothing about `ferry run`. */
static inline bool cure_may_owe_to_peer_key(const struct probes *probes) {
    return trial_verdict(&probes->cured) == ABSENT && probes->cured_keeps_peer_access != 1;
}
