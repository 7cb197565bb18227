/* A machine's GPUs, from sysfs and procfs alone. It calls no driver and wakes no card. */
#pragma once

#include "base/settings.h"
#include "machine/models.h"
#include "machine/pci.h"

enum { MAX_GPUS = 64 };

enum gpu_kind {
    GPU_DISCRETE,   /* an Intel or NVIDIA card */
    GPU_INTEGRATED, /* Intel's integrated graphics */
    GPU_VIRTUAL,    /* an SR-IOV function, listed only if Level Zero gives it a number */
    GPU_FOREIGN,    /* a BMC's VGA, or a vendor that is unknown or has no driver in Ferry */
};

/* Why the vendor's runtime will not list a GPU. What is unknown is no obstacle. */
enum gpu_obstacle {
    OBSTACLE_NONE,
    OBSTACLE_KERNEL_DRIVER, /* none is bound, or one such as vfio-pci or nouveau */
    OBSTACLE_SMALL_BAR,
    OBSTACLE_NO_NODE,  /* a container was not given its node in /dev/dri */
    OBSTACLE_UNLISTED, /* no cause is known, but the runtime omits it; set only by the doctor */
};

enum presence { PRESENCE_UNKNOWN, ABSENT, PRESENT };

struct gpu {
    struct pci_device pci;
    struct pci_ids ids;
    enum gpu_kind kind;
    enum gpu_obstacle obstacle;
    char driver[32];      /* the kernel's; "none" if none is bound, empty if unknown */
    int render_node;      /* 128 for renderD128, or UNKNOWN */
    int64_t memory_bytes; /* or UNKNOWN */
    int64_t bar_bytes;    /* the CPU's window on that memory, or UNKNOWN */
};

struct machine {
    struct root root;
    bool has_pci_list;          /* if not, there may be GPUs that are not listed */
    int unidentified_count;     /* PCI devices that may be GPUs too, for all that can be read */
    enum presence render_nodes; /* in /dev/dri; unknown in a snapshot that has no dev */
    int gpu_count;
    struct gpu gpus[MAX_GPUS]; /* in PCI order */
};

/* Reads the snapshot that the settings name, or else this machine. Fails only if root_open does. */
ferry_result machine_read(struct machine *machine, const struct settings *settings);
/* Finds the GPUs in `machine->root`, from a list of PCI devices that the caller already has. */
void machine_find_gpus(struct machine *machine, const struct pci_devices *devices);

/* Gives the GPU at that address. A new one is inserted in PCI order, with nothing known. Gives NULL
 * if the list is full. */
struct gpu *machine_add_gpu(struct machine *machine, pci_address address);

static inline enum gpu_family intel_family(const struct gpu *gpu) {
    return intel_model(gpu->ids.vendor == PCI_VENDOR_INTEL ? gpu->ids.device : UNKNOWN)->family;
}

/* Bit N stands for `gpus[N]`. */
typedef uint64_t gpu_set;

static inline bool has_gpu(gpu_set set, int gpu) {
    return set >> gpu & 1;
}

static inline int count_gpus(gpu_set set) {
    return __builtin_popcountll(set);
}

/* The discrete cards of PCI_VENDOR_INTEL or PCI_VENDOR_NVIDIA, with or without an obstacle. */
gpu_set machine_cards(const struct machine *machine, int vendor);
/* A vendor's GPUs of any kind that have no obstacle, which is what its runtime lists without a
 * mask. */
gpu_set machine_reachable(const struct machine *machine, int vendor);
