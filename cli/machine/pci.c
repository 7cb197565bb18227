#include "machine/pci.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_DEVICES = 8192 };

struct search {
    const struct root *root;
    struct pci_devices *devices;
    bool has_whole_paths; /* the bus's list still holds links, which give the whole tree */
};

struct pci_device *pci_look_up(const struct pci_devices *devices, pci_address address) {
    for (int i = 0; i < devices->count; i++)
        if (devices->all[i].address == address)
            return &devices->all[i];
    return NULL;
}

static struct pci_device *add(struct pci_devices *devices, pci_address address) {
    struct pci_device *device = pci_look_up(devices, address);
    if (device || address == UNKNOWN || devices->count == MAX_DEVICES)
        return device;
    device = &devices->all[devices->count++];
    *device = (struct pci_device){.address = address, .parent = UNKNOWN};
    return device;
}

static bool is_described(const struct root *root, const char *path) {
    return *path && (root_has(root, path, "vendor") || root_has(root, path, "uevent"));
}

static void offer_path(const struct search *search, struct pci_device *device, const char *path,
                       size_t length) {
    if (strncmp(device->path, path, length) == 0 && !device->path[length])
        return;
    if (!is_described(search->root, device->path)) {
        memcpy(device->path, path, length);
        device->path[length] = '\0';
    }
}

static bool names_root_bus(const char *name) {
    return starts_with(name, "pci") && memchr(name, ':', strcspn(name, "/"));
}

/* Adds every device in a sysfs path, where each is the bridge above the next. Gives the last. */
static struct pci_device *add_path(const struct search *search, const char *path) {
    struct pci_device *above = NULL;
    bool is_on_root_bus = false;
    for (const char *part = path; *(part += strspn(part, "/")); part += strcspn(part, "/")) {
        struct pci_device *device = add(search->devices, parse_pci_address(part));
        if (device) {
            offer_path(search, device, path, (size_t)(part - path) + strcspn(part, "/"));
            device->is_on_root_bus |= is_on_root_bus;
            if (above && above != device)
                device->parent = above->address;
        }
        above = device;
        is_on_root_bus = names_root_bus(part);
    }
    return above;
}

/* Searches nested device directories. It follows no link, so it cannot loop. */
static void visit_nested(const char *directory, const char *name, void *context) {
    struct search *search = context;
    char path[ROOT_PATH_BYTES], resolved[ROOT_PATH_BYTES];
    if ((parse_pci_address(name) == UNKNOWN && !names_root_bus(name)) ||
        !path_join(path, directory, name) ||
        root_resolve(search->root, directory, name, resolved) != S_IFDIR ||
        strcmp(path, resolved) != 0)
        return;
    add_path(search, path);
    root_list(search->root, path, visit_nested, search);
}

static void visit_bus_entry(const char *directory, const char *name, void *context) {
    struct search *search = context;
    char path[ROOT_PATH_BYTES];
    struct pci_device *device = add(search->devices, parse_pci_address(name));
    if (!device || root_resolve(search->root, directory, name, path) != S_IFDIR)
        return;
    offer_path(search, device, path, strlen(path));
    add_path(search, path);
    if (starts_with(path, "/sys/devices/"))
        search->has_whole_paths = true;
    else
        root_list(search->root, path, visit_nested, search);
}

static void visit_drm_entry(const char *directory, const char *name, void *context) {
    struct search *search = context;
    char node[ROOT_PATH_BYTES], path[ROOT_PATH_BYTES], uevent[1024];
    if (strchr(name, '-') || root_resolve(search->root, directory, name, node) != S_IFDIR)
        return;
    add_path(search, node);
    if (root_resolve(search->root, node, "device", path) != S_IFDIR || add_path(search, path))
        return;
    root_read(search->root, path, "uevent", uevent, sizeof uevent);
    struct pci_device *device =
        add(search->devices, parse_pci_address(value_after(uevent, "PCI_SLOT_NAME=")));
    if (device)
        offer_path(search, device, path, strlen(path));
}

/* Finds parents from the bridges' bus numbers, for a snapshot whose links were flattened. */
static void adopt_by_bus_number(const struct root *root, const struct pci_devices *devices) {
    for (int i = 0; i < devices->count; i++) {
        const struct pci_device *bridge = &devices->all[i];
        char text[16];
        pci_read(root, bridge, "secondary_bus_number", text, sizeof text);
        int64_t bus = parse_bytes(text);
        if (bus <= pci_bus(bridge->address) || bus > 0xff)
            continue;
        for (struct pci_device *device = devices->all; device < devices->all + devices->count;
             device++)
            if (device->parent == UNKNOWN && device->address >> 16 == bridge->address >> 16 &&
                pci_bus(device->address) == bus)
                device->parent = bridge->address;
    }
}

static int by_address(const void *one, const void *other) {
    const struct pci_device *a = one, *b = other;
    return (a->address > b->address) - (a->address < b->address);
}

void pci_find_devices(const struct root *root, struct pci_devices *devices) {
    *devices = (struct pci_devices){.all = calloc(MAX_DEVICES, sizeof *devices->all)};
    if (!devices->all)
        return;
    struct search search = {.root = root, .devices = devices};
    devices->is_listed = root_list(root, "/sys/bus/pci/devices", visit_bus_entry, &search);
    if (!root->is_live || !search.has_whole_paths) {
        root_list(root, "/sys/devices", visit_nested, &search);
        root_list(root, "/sys/class/drm", visit_drm_entry, &search);
        adopt_by_bus_number(root, devices);
    }
    devices->is_listed |= devices->count > 0;
    qsort(devices->all, (size_t)devices->count, sizeof *devices->all, by_address);
}

size_t pci_read(const struct root *root, const struct pci_device *device, const char *name,
                char *content, size_t capacity) {
    *content = '\0';
    return *device->path ? root_read(root, device->path, name, content, capacity) : 0;
}

static int read_id(const struct root *root, const struct pci_device *device, const char *name,
                   int digits) {
    char text[16];
    pci_read(root, device, name, text, sizeof text);
    return parse_id(text, digits);
}

struct pci_ids pci_read_ids(const struct root *root, const struct pci_device *device) {
    struct pci_ids ids = {read_id(root, device, "vendor", 4), read_id(root, device, "device", 4),
                          read_id(root, device, "class", 6)};
    if (ids.vendor != UNKNOWN && ids.device != UNKNOWN && ids.class_code != UNKNOWN)
        return ids;
    char uevent[1024];
    pci_read(root, device, "uevent", uevent, sizeof uevent);
    const char *pair = value_after(uevent, "PCI_ID=");
    int64_t vendor = take_hex(&pair);
    if (ids.vendor == UNKNOWN && *pair == ':' && vendor <= 0xffff)
        ids.vendor = (int)vendor;
    if (ids.device == UNKNOWN && *pair == ':')
        ids.device = parse_id(pair + 1, 4);
    const char *class_text = value_after(uevent, "PCI_CLASS=");
    int64_t class_code = take_hex(&class_text);
    if (ids.class_code == UNKNOWN && *class_text == '\n' && class_code <= 0xffffff)
        ids.class_code = (int)class_code;
    return ids;
}
