#include "doctor/survey.h"

#include <string.h>

/* More than any machine has, so sums cannot overflow. cgroup v1 writes more for "no limit". */
#define MAX_BYTES (INT64_C(1) << 50)
enum { MAX_CLIENTS = 1024, PAGE_BYTES = 4096 };

/* Parses "123 kB" from meminfo, or "123 KiB", "123 MiB" or "123" from fdinfo. */
static int64_t parse_amount(const char *value) {
    int64_t number = take_decimal(&value);
    int shift = starts_with(value, " kB") || starts_with(value, " KiB") ? 10
                : starts_with(value, " MiB")                            ? 20
                : *value == '\n'                                        ? 0
                                                                        : UNKNOWN;
    if (number == UNKNOWN || shift == UNKNOWN || number > MAX_BYTES >> shift)
        return UNKNOWN;
    return number << shift;
}

/* In meminfo, a number without its unit has been cut short, so it is UNKNOWN. */
static int64_t meminfo_bytes(const char *text, const char *key) {
    const char *value = value_after(text, key);
    return starts_with(value + strspn(value, "0123456789"), " kB") ? parse_amount(value) : UNKNOWN;
}

static void read_meminfo(const struct root *root, struct host *host) {
    static char text[32 * KIB];
    root_read(root, "/proc", "meminfo", text, sizeof text);
    host->ram_bytes = meminfo_bytes(text, "MemTotal:");
    if (host->ram_bytes == 0)
        host->ram_bytes = UNKNOWN;
    host->available_bytes = meminfo_bytes(text, "MemAvailable:");
    host->gpu_active_bytes = meminfo_bytes(text, "GPUActive:");
    if (host->gpu_active_bytes != UNKNOWN)
        return;
    root_read(root, "/proc", "vmstat", text, sizeof text);
    int64_t pages = parse_amount(value_after(text, "nr_gpu_active "));
    if (pages != UNKNOWN && pages <= MAX_BYTES / PAGE_BYTES)
        host->gpu_active_bytes = pages * PAGE_BYTES;
}

struct cgroup_files {
    const char *mount, *marker, *limit, *usage, *cache_key;
};

static int64_t read_bytes(const struct root *root, const char *directory, const char *name) {
    char text[32];
    root_read(root, directory, name, text, sizeof text);
    int64_t bytes = parse_bytes(text);
    return bytes <= MAX_BYTES ? bytes : UNKNOWN;
}

static void note_cgroup(const struct root *root, struct host *host, const char *directory,
                        const struct cgroup_files *files) {
    int64_t limit = read_bytes(root, directory, files->limit);
    if (limit <= 0)
        return;
    char text[8 * KIB];
    root_read(root, directory, "memory.stat", text, sizeof text);
    int64_t cache = parse_amount(value_after(text, files->cache_key));
    int64_t usage = read_bytes(root, directory, files->usage) - MAX(cache, 0);
    host->cgroup_limit = lower_known(host->cgroup_limit, limit);
    host->cgroup_room = lower_known(host->cgroup_room, limit - CLAMP(usage, 0, limit));
}

/* Reads the limits of the cgroup and all its ancestors, as each applies. A container may see its
 * own cgroup at the top, whatever its path. */
static void read_cgroups(const struct root *root, struct host *host) {
    static const struct cgroup_files versions[] = {
        {"/sys/fs/cgroup", "0::", "memory.max", "memory.current", "inactive_file "},
        {"/sys/fs/cgroup/memory", ":memory:", "memory.limit_in_bytes", "memory.usage_in_bytes",
         "total_inactive_file "}};
    char text[8 * KIB], directory[ROOT_PATH_BYTES];
    root_read(root, "/proc/self", "cgroup", text, sizeof text);
    host->cgroup_limit = host->cgroup_room = UNKNOWN;
    for (const struct cgroup_files *files = versions; files < versions + COUNT_OF(versions);
         files++) {
        const char *own = strstr(text, files->marker);
        own = own ? own + strlen(files->marker) : "";
        snprintf(directory, sizeof directory, "%s%.*s", files->mount,
                 *own == '/' ? (int)strcspn(own, "\n") : 0, own);
        for (char *slash; strlen(directory) >= strlen(files->mount); *slash = '\0') {
            note_cgroup(root, host, directory, files);
            slash = strrchr(directory, '/');
        }
    }
}

/* Several descriptors, in several processes, may stand for one client of a card. */
struct clients {
    struct survey *survey;
    int count;
    struct {
        pci_address card;
        int64_t id;
    } seen[MAX_CLIENTS];
};

static bool is_intel_card(const struct survey *survey, pci_address address) {
    FOR_EACH_GPU (i, survey->intel)
        if (survey->machine.gpus[i].pci.address == address)
            return true;
    return false;
}

static void note_descriptor(const char *directory, const char *name, void *context) {
    struct clients *clients = context;
    struct host *host = &clients->survey->host;
    char text[4 * KIB];
    root_read(&clients->survey->machine.root, directory, name, text, sizeof text);
    pci_address card = parse_pci_address(value_after(text, "drm-pdev:"));
    int64_t id = parse_amount(value_after(text, "drm-client-id:"));
    int64_t vram = parse_amount(value_after(text, "drm-resident-vram0:"));
    int64_t gtt = parse_amount(value_after(text, "drm-resident-gtt:"));
    if (vram == UNKNOWN || gtt == UNKNOWN || !is_intel_card(clients->survey, card) ||
        clients->count == MAX_CLIENTS)
        return;
    for (int i = 0; i < clients->count; i++)
        if (clients->seen[i].card == card && clients->seen[i].id == id)
            return;
    clients->seen[clients->count].card = card;
    clients->seen[clients->count++].id = id;
    host->vram_in_use = MIN(MAX(host->vram_in_use, 0) + vram, MAX_BYTES);
    host->gtt_in_use = MIN(MAX(host->gtt_in_use, 0) + gtt, MAX_BYTES);
}

static void note_process(const char *directory, const char *name, void *context) {
    const struct clients *clients = context;
    char path[ROOT_PATH_BYTES];
    if (name[strspn(name, "0123456789")])
        return;
    snprintf(path, sizeof path, "%s/%s/fdinfo", directory, name);
    root_list(&clients->survey->machine.root, path, note_descriptor, context);
}

void survey_memory(struct survey *survey) {
    const struct root *root = &survey->machine.root;
    read_meminfo(root, &survey->host);
    read_cgroups(root, &survey->host);
    survey->host.vram_in_use = survey->host.gtt_in_use = UNKNOWN;
    struct clients clients = {.survey = survey};
    if (count_gpus(survey->intel) >= 2)
        root_list(root, "/proc", note_process, &clients);
}
