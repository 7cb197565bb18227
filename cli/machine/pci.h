/* The PCI devices, with each one's directory in sysfs and the bridge above it. */
#pragma once

#include "machine/parse.h"
#include "machine/root.h"

enum { PCI_VENDOR_INTEL = 0x8086, PCI_VENDOR_NVIDIA = 0x10de };

struct pci_device {
    pci_address address;
    pci_address parent;         /* or UNKNOWN; in a snapshot, parents may form a ring */
    bool is_on_root_bus;        /* known to have no parent */
    char path[ROOT_PATH_BYTES]; /* empty if sysfs only mentions it */
};

struct pci_devices {
    int count;
    bool is_listed;         /* false if sysfs shows no PCI bus at all */
    struct pci_device *all; /* in PCI order; the caller frees it */
};

struct pci_ids {
    int vendor, device, class_code; /* each may be UNKNOWN */
};

/* Finds the devices in /sys/bus/pci, /sys/class/drm or /sys/devices, whichever exist. */
void pci_find_devices(const struct root *root, struct pci_devices *devices);
struct pci_device *pci_look_up(const struct pci_devices *devices, pci_address address);

/* Like root_read, in the device's directory. */
size_t pci_read(const struct root *root, const struct pci_device *device, const char *name,
                char *content, size_t capacity);
struct pci_ids pci_read_ids(const struct root *root, const struct pci_device *device);
