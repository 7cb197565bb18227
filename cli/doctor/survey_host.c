#include "doctor/survey.h"

#include <stdlib.h>
#include <string.h>

static char text[256 * KIB];

static bool line_has(const char *line, const char *part) {
    return memmem(line, strcspn(line, "\n"), part, strlen(part));
}

static const char *after_colon(const char *value) {
    return *value == ':' ? value + 1 + strspn(value + 1, " ") : "";
}

static void read_processor(const struct root *root, struct host *host) {
    root_read(root, "/proc", "cpuinfo", text, 16 * KIB);
    const char *name = after_colon(value_after(text, "model name"));
    copy_line(host->processor, sizeof host->processor, strchr(name, '\n') ? name : "");
    host->is_virtual = line_has(value_after(text, "flags"), " hypervisor");
}

int kernel_numbers_length(const struct host *host) {
    size_t length = strspn(host->kernel, "0123456789.-");
    while (length && strchr(".-", host->kernel[length - 1]))
        length--;
    return (int)length;
}

static void read_kernel(const struct root *root, struct host *host) {
    root_read(root, "/proc/sys/kernel", "osrelease", text, KIB);
    const char *release = text;
    if (parse_version(release) == UNKNOWN) {
        root_read(root, "/proc", "version", text, KIB);
        release = value_after(text, "Linux version");
    }
    if (parse_version(release) != UNKNOWN)
        copy_word(host->kernel, sizeof host->kernel, release, ".-+_~");
}

static void read_nvidia_driver(const struct root *root, struct host *host) {
    root_read(root, "/proc/driver/nvidia", "version", text, KIB);
    const char *word = value_after(text, "NVRM version:");
    while (*word && *word != '\n' && parse_version(word) == UNKNOWN) {
        word += strcspn(word, " \n");
        word += strspn(word, " ");
    }
    if (parse_version(word) == UNKNOWN) {
        root_read(root, "/sys/module/nvidia", "version", text, KIB);
        word = text;
    }
    if (parse_version(word) != UNKNOWN)
        snprintf(host->nvidia_driver, sizeof host->nvidia_driver, "%.*s",
                 (int)MIN(strspn(word, "0123456789."), sizeof host->nvidia_driver - 1), word);
}

static bool is_container(const struct root *root) {
    if (root_has(root, "", ".dockerenv") || root_has(root, "/run", ".containerenv"))
        return true;
    static const char *const files[] = {"1/cgroup", "self/cgroup"};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        root_read(root, "/proc", files[i], text, 16 * KIB);
        if (strstr(text, "/docker") || strstr(text, "/kubepods") || strstr(text, "/libpod"))
            return true;
    }
    return false;
}

/* Gives the size of the last mount on /dev/shm, which hides earlier ones. */
static int64_t shm_size_in_mounts(const struct root *root) {
    static const char *const files[] = {"self/mountinfo", "self/mounts", "mounts"};
    int64_t bytes = UNKNOWN;
    for (size_t i = 0; i < COUNT_OF(files) && bytes == UNKNOWN; i++) {
        root_read(root, "/proc", files[i], text, sizeof text);
        for (const char *at = text; (at = strstr(at, " /dev/shm ")); at += strcspn(at, "\n")) {
            const char *size = memmem(at, strcspn(at, "\n"), ",size=", strlen(",size="));
            size = size ? size + strlen(",size=") : "";
            int64_t kib = take_decimal(&size);
            bytes = *size == 'k' && kib > 0 && kib < INT32_MAX ? kib * (int64_t)KIB : UNKNOWN;
        }
    }
    return bytes;
}

/* The library's name ends in the build, as in libze_intel_gpu.so.1.15.39122. */
static int64_t installed_runtime_build(const struct root *root) {
    static const char *const directories[] = {"/usr/local/lib", "/usr/lib/x86_64-linux-gnu",
                                              "/usr/lib64", "/usr/lib"};
    for (size_t i = 0; i < COUNT_OF(directories); i++) {
        root_link_name(root, directories[i], "libze_intel_gpu.so.1", text, NAME_BYTES);
        const char *digits = strrchr(text, '.');
        if (digits && strlen(++digits) == 5)
            return take_decimal(&digits);
    }
    return UNKNOWN;
}

/* oneAPI's setvars.sh names a directory such as /opt/intel/oneapi/ccl/2021.17. */
static int64_t oneccl_in_environment(void) {
    const char *directory = getenv("CCL_ROOT");
    const char *last = directory ? strstr(directory, "/ccl/") : NULL;
    snprintf(text, NAME_BYTES, "%s\n", last ? last + strlen("/ccl/") : "");
    return parse_version(text);
}

void survey_host(struct survey *survey, const struct pci_devices *devices) {
    const struct root *root = &survey->machine.root;
    struct host *host = &survey->host;
    struct probes *probes = &survey->probes;
    const struct pci_device *bridge = pci_look_up(devices, 0);
    *host =
        (struct host){.bridge = {UNKNOWN, UNKNOWN, UNKNOWN}, .is_container = is_container(root)};
    if (bridge)
        host->bridge = pci_read_ids(root, bridge);
    read_processor(root, host);
    read_kernel(root, host);
    read_nvidia_driver(root, host);
    if (survey->machine.render_nodes == PRESENT)
        host->nodes_by_path = root_has(root, "/dev/dri", "by-path") ? PRESENT : ABSENT;

    if (probes->shm_bytes == UNKNOWN)
        probes->shm_bytes = shm_size_in_mounts(root);
    if (probes->runtime_build == UNKNOWN && !probes->ze.count)
        probes->runtime_build = installed_runtime_build(root);
    if (probes->oneccl_version == UNKNOWN)
        probes->oneccl_version = oneccl_in_environment();
}
