/* Everything that the checks go by, apart from the environment. Numbers may be UNKNOWN and texts
 * empty; texts are printable ASCII. */
#pragma once

#include "doctor/probes.h"
#include "doctor/words.h"

enum { MAX_HOPS = 12 };

struct link {
    int generation, width;
};

/* A PCI device on the way to a GPU, with the links that it reports, true or not. */
struct hop {
    pci_address address;
    struct pci_ids ids;
    struct link current, best;
    enum presence acs_redirect;
};

struct gpu_details {
    char name[NAME_BYTES];
    int hop_count;
    struct hop hops[MAX_HOPS]; /* from the root port down to the GPU itself */
    bool has_place;            /* if false, there may be unknown bridges above */
    int numa_node;
    char iommu_domain[16];
    int64_t guc_version;
    bool has_node;
};

struct host {
    char kernel[72], processor[NAME_BYTES], nvidia_driver[32];
    struct pci_ids bridge;
    bool is_virtual, is_container;
    enum presence nodes_by_path;
    int64_t ram_bytes, available_bytes;
    int64_t cgroup_limit, cgroup_room; /* UNKNOWN also where there is no limit */
    int64_t gpu_active_bytes;          /* host RAM that GPU drivers hold */
    int64_t vram_in_use, gtt_in_use;   /* on Intel cards, by the processes that can be read */
};

struct survey {
    struct machine machine;
    struct gpu_details details[MAX_GPUS]; /* of machine.gpus */
    struct host host;
    struct probes probes;
    gpu_set intel, nvidia; /* the discrete cards */
    gpu_set visible;       /* those that a job started from here sees, once it has /dev/dri */
};

/* `directory` is a snapshot, or NULL to read and probe this machine. */
ferry_result survey_take(struct survey *survey, const char *directory, int64_t timeout);

/* The parts of survey_take. */
void survey_gpu(struct survey *survey, int gpu, const struct pci_devices *devices);
void survey_host(struct survey *survey, const struct pci_devices *devices);
void survey_memory(struct survey *survey);

/* The length of the kernel's version numbers. The text after them may hold a private name. */
int kernel_numbers_length(const struct host *host);

/* The lower of two values, ignoring one that is UNKNOWN. */
static inline int64_t lower_known(int64_t a, int64_t b) {
    return a == UNKNOWN || b == UNKNOWN ? MAX(a, b) : MIN(a, b);
}

/* The first member from `gpu` on, or MAX_GPUS. */
static inline int next_gpu(gpu_set set, int gpu) {
    return gpu < MAX_GPUS && set >> gpu ? gpu + __builtin_ctzll(set >> gpu) : MAX_GPUS;
}

#define FOR_EACH_GPU(gpu, set)                                                                     \
    for (int(gpu) = next_gpu(set, 0); (gpu) < MAX_GPUS; (gpu) = next_gpu(set, (gpu) + 1))

static inline gpu_set only_gpu(int gpu) {
    return UINT64_C(1) << gpu;
}
