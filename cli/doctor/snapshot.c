#include "doctor/snapshot.h"

#include "doctor/findings.h"
#include "doctor/links.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Paths are relative to `directory`. The first error sticks. */
struct writer {
    int directory, error;
};

static void note_error(struct writer *writer, bool has_failed) {
    if (has_failed && !writer->error)
        writer->error = errno;
}

static void make_parents(int directory, char *path) {
    for (char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdirat(directory, path, 0777); /* a failure shows when the file is created */
        *slash = '/';
    }
}

static FILE *create(struct writer *writer, const char *directory, const char *name) {
    char path[ROOT_PATH_BYTES];
    path_join(path, directory, name);
    make_parents(writer->directory, path);
    int file = openat(writer->directory, path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    FILE *stream = file < 0 ? NULL : fdopen(file, "w");
    note_error(writer, !stream);
    return stream;
}

static void finish(struct writer *writer, FILE *file) {
    note_error(writer, ferror(file));
    note_error(writer, fclose(file) != 0);
}

PRINTF_LIKE(4)
static void put(struct writer *writer, const char *directory, const char *name, const char *format,
                ...) {
    FILE *file = create(writer, directory, name);
    if (!file)
        return;
    va_list arguments;
    va_start(arguments, format);
    vfprintf(file, format, arguments);
    va_end(arguments);
    finish(writer, file);
}

static void put_known(struct writer *writer, const char *directory, const char *name,
                      int64_t number) {
    if (number != UNKNOWN)
        put(writer, directory, name, "%" PRId64 "\n", number);
}

static void put_directory(struct writer *writer, const char *directory, const char *name) {
    char path[ROOT_PATH_BYTES];
    path_join(path, directory, name);
    make_parents(writer->directory, path);
    note_error(writer, mkdirat(writer->directory, path, 0777) != 0 && errno != EEXIST);
}

/* The snapshot has no links, so that any archive can carry it. */
static void put_device(struct writer *writer, const char *path, struct pci_ids ids) {
    put_directory(writer, ".", path);
    if (ids.vendor != UNKNOWN)
        put(writer, path, "vendor", "0x%04x\n", ids.vendor);
    if (ids.device != UNKNOWN)
        put(writer, path, "device", "0x%04x\n", ids.device);
    if (ids.class_code != UNKNOWN)
        put(writer, path, "class", "0x%06x\n", ids.class_code);
}

static void put_link(struct writer *writer, const char *path, struct link link,
                     const char *speed_file, const char *width_file) {
    if (link.generation != UNKNOWN)
        put(writer, path, speed_file, "%s GT/s PCIe\n", link_speed_text(link.generation));
    put_known(writer, path, width_file, link.width);
}

static void put_acs(struct writer *writer, const char *path, enum presence redirect) {
    unsigned char config[CONFIG_BYTES] = {[CONFIG_FIRST_EXTENDED] = ACS_CAPABILITY};
    config[CONFIG_FIRST_EXTENDED + ACS_CONTROL] = redirect == PRESENT ? ACS_REDIRECTS : 0;
    FILE *file = redirect == PRESENCE_UNKNOWN ? NULL : create(writer, path, "config");
    if (file) {
        fwrite(config, 1, sizeof config, file);
        finish(writer, file);
    }
}

/* Writes the bridges above a GPU, and leaves the GPU's own directory in `path`. */
static void put_hops(struct writer *writer, const struct gpu_details *details, struct text *path) {
    if (details->has_place)
        text_add(path, "sys/devices/pci%04x:%02x", (unsigned)(details->hops[0].address >> 16),
                 pci_bus(details->hops[0].address));
    else
        text_add(path, "sys/bus/pci/devices");
    for (const struct hop *hop = details->hops; hop < details->hops + details->hop_count; hop++) {
        char address[PCI_ADDRESS_BYTES];
        text_add(path, "/%s", format_pci_address(hop->address, address));
        put_device(writer, path->string, hop->ids);
        put_link(writer, path->string, hop->current, "current_link_speed", "current_link_width");
        put_link(writer, path->string, hop->best, "max_link_speed", "max_link_width");
        put_acs(writer, path->string, hop->acs_redirect);
    }
}

static void put_gpu_in_sysfs(struct writer *writer, const struct gpu *gpu,
                             const struct gpu_details *details) {
    struct text whole = {0};
    put_hops(writer, details, &whole);
    const char *path = whole.string;
    if (strcmp(gpu->driver, "none") == 0)
        put(writer, path, "uevent", "MODALIAS=pci:\n");
    else if (*gpu->driver)
        put(writer, path, "uevent", "DRIVER=%s\n", gpu->driver);
    if (gpu->kind == GPU_VIRTUAL)
        put(writer, path, "physfn", "\n");
    if (gpu->bar_bytes != UNKNOWN)
        put(writer, path, "resource", "0x0 0x0 0x0\n0x0 0x0 0x0\n0x0 %#" PRIx64 " 0x0\n",
            gpu->bar_bytes - 1);
    if (gpu->ids.vendor == PCI_VENDOR_INTEL && gpu->kind == GPU_DISCRETE)
        put_known(writer, path, "tile0/physical_vram_size_bytes", gpu->memory_bytes);
    put_known(writer, path, "numa_node", details->numa_node);
    if (*details->iommu_domain)
        put(writer, path, "iommu_group/type", "%s\n", details->iommu_domain);
    char node[32];
    snprintf(node, sizeof node, "drm/renderD%d", gpu->render_node);
    if (gpu->render_node != UNKNOWN)
        put(writer, path, node, "\n");
    if (details->has_node)
        put(writer, "dev/dri", node + strlen("drm/"), "\n");
}

static void put_gpu(struct writer *writer, const struct gpu *gpu,
                    const struct gpu_details *details) {
    char path[ROOT_PATH_BYTES], address[PCI_ADDRESS_BYTES];
    format_pci_address(gpu->pci.address, address);
    if (*gpu->pci.path)
        put_gpu_in_sysfs(writer, gpu, details);
    path_join(path, "proc/driver/nvidia/gpus", address);
    if (gpu->ids.vendor == PCI_VENDOR_NVIDIA && strcmp(gpu->driver, "nvidia") == 0)
        put(writer, path, "information", "Model: %s\n", details->name);
    path_join(path, "sys/kernel/debug/dri", address);
    if (details->guc_version != UNKNOWN)
        put(writer, path, "gt0/uc/guc_info", "found release version %s\n",
            version_words(details->guc_version).string);
}

static void put_memory(struct writer *writer, const struct survey *survey) {
    const struct host *host = &survey->host;
    const char *const keys[] = {"MemTotal", "MemAvailable", "GPUActive"};
    const int64_t amounts[] = {host->ram_bytes, host->available_bytes, host->gpu_active_bytes};
    struct text meminfo = {0};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (amounts[i] != UNKNOWN)
            text_add(&meminfo, "%s: %" PRId64 " kB\n", keys[i], amounts[i] / (int64_t)KIB);
    put(writer, "proc", "meminfo", "%s", meminfo.string);
    put_known(writer, "sys/fs/cgroup", "memory.max", host->cgroup_limit);
    if (host->vram_in_use == UNKNOWN)
        return;
    char address[PCI_ADDRESS_BYTES];
    format_pci_address(survey->machine.gpus[__builtin_ctzll(survey->intel)].pci.address, address);
    put(writer, "proc/1/fdinfo", "0",
        "drm-pdev: %s\ndrm-resident-vram0: %" PRId64 "\ndrm-resident-gtt: %" PRId64 "\n", address,
        host->vram_in_use, host->gtt_in_use);
}

static void put_host(struct writer *writer, const struct host *host) {
    put(writer, "proc", "cpuinfo", "model name\t: %s\nflags\t\t:%s\n", host->processor,
        host->is_virtual ? " hypervisor" : "");
    put(writer, "proc/sys/kernel", "osrelease", "%.*s\n", kernel_numbers_length(host),
        host->kernel);
    if (*host->nvidia_driver)
        put(writer, "sys/module/nvidia", "version", "%s\n", host->nvidia_driver);
    if (host->is_container)
        put(writer, "run", ".containerenv", "\n");
    if (host->bridge.vendor != UNKNOWN)
        put_device(writer, "sys/devices/pci0000:00/0000:00:00.0", host->bridge);
}

/* Records which directories exist. Each gets a file, as archives may drop empty directories. */
static void put_presences(struct writer *writer, const struct survey *survey) {
    const struct machine *machine = &survey->machine;
    if (machine->has_pci_list)
        put(writer, "sys/bus/pci/devices", ".keep", "\n");
    if (machine->unidentified_count)
        put(writer, "sys/bus/pci/devices/ffff:ff:1f.7", "class", "unreadable\n");
    if (machine->render_nodes != PRESENCE_UNKNOWN)
        put(writer, "dev", ".keep", "\n");
    if (machine->render_nodes == PRESENT) /* stands for the nodes of other devices */
        put(writer, "dev/dri", "renderD0", "\n");
    if (survey->host.nodes_by_path == PRESENT)
        put(writer, "dev/dri/by-path", ".keep", "\n");
}

/* Saves the environment for people to read. The doctor itself always uses its own. */
static void put_environment(struct writer *writer) {
    FILE *file = create(writer, ".", "environment");
    if (!file)
        return;
    for (const char *const *name = variables_of_interest; *name; name++) {
        const char *value = getenv(*name);
        if (value && (strstr(value, "GPU-") || strstr(value, "MIG-") || strchr(value, '/')))
            fprintf(file, "%s=(left out)\n", *name);
        else if (value)
            fprintf(file, "%s\n", variable_words(*name).string);
    }
    finish(writer, file);
}

ferry_result snapshot_check(const struct root *root, const char *directory) {
    static const char *const marks[] = {PROBES_FILE,   "sys/bus",      "sys/class",
                                        "sys/devices", "proc/meminfo", "proc/cpuinfo"};
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (root_has(root, "/", marks[i]))
            return FERRY_OK;
    return fail(FERRY_INVALID_ARGUMENT,
                "\"%s\" is not a snapshot, as it has no copy of /sys or /proc; name the folder "
                "that `ferry doctor --save` wrote, or use --explain for a log",
                directory);
}

ferry_result snapshot_prepare(const char *directory) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/", directory);
    if (*directory)
        make_parents(AT_FDCWD, path);
    DIR *listing = opendir(directory);
    if (!listing)
        return fail(FERRY_INVALID_ARGUMENT, "cannot make the directory \"%s\"", directory);
    bool is_empty = true;
    for (const struct dirent *entry; is_empty && (entry = readdir(listing));)
        is_empty = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
    closedir(listing);
    return is_empty ? FERRY_OK
                    : fail(FERRY_INVALID_ARGUMENT, "\"%s\" is not empty; name a new directory",
                           directory);
}

ferry_result snapshot_save(const struct survey *survey, const char *directory) {
    struct writer writer = {.directory = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    note_error(&writer, writer.directory < 0);
    if (!writer.error) {
        put_host(&writer, &survey->host);
        for (int i = 0; i < survey->machine.gpu_count; i++)
            put_gpu(&writer, &survey->machine.gpus[i], &survey->details[i]);
        put_memory(&writer, survey);
        put_presences(&writer, survey);
        put_environment(&writer);
        FILE *file = create(&writer, ".", PROBES_FILE);
        if (file) {
            probes_write(&survey->probes, file);
            finish(&writer, file);
        }
        close(writer.directory);
    }
    errno = writer.error;
    return errno ? fail(FERRY_SYSTEM_ERROR, "cannot save in \"%s\": %m", directory) : FERRY_OK;
}
