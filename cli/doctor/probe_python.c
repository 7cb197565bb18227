#include "doctor/probes.h"
#include "doctor/words.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const struct root live = {.is_live = true};

/* Notes a package's version from its folder's name, such as "torch-2.9.0+xpu.dist-info". */
static void note_package(const char *directory, const char *name, void *context) {
    (void)directory;
    struct probes *probes = context;
    if (!strstr(name, "-info"))
        return;
    if (starts_with(name, "torch-") && probes->torch_version == UNKNOWN) {
        probes->torch_version = parse_version(name + strlen("torch-"));
        probes->torch_is_for_xpu = strstr(name, "+xpu") != NULL;
    }
    if (starts_with(name, "oneccl-") && probes->oneccl_version == UNKNOWN) {
        char version[32];
        name += strlen("oneccl-");
        int length = (int)strspn(name, "0123456789.");
        snprintf(version, sizeof version, "%.*s\n", MAX(length - 1, 0), name);
        probes->oneccl_version = parse_version(version);
    }
}

static void visit_library(const char *directory, const char *name, void *context) {
    static const char *const folders[] = {"site-packages", "dist-packages"};
    char python[ROOT_PATH_BYTES], packages[ROOT_PATH_BYTES];
    if (!starts_with(name, "python3") || !path_join(python, directory, name))
        return;
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (path_join(packages, python, folders[i]))
            root_list(&live, packages, note_package, context);
}

static void search(struct probes *probes, const char *directory, const char *libraries) {
    char path[ROOT_PATH_BYTES];
    if (directory && path_join(path, directory, libraries))
        root_list(&live, path, visit_library, probes);
}

void probe_python(struct probes *probes) {
    const char *path = getenv("PATH");
    for (const char *at = path ? path : ""; *at; at += strspn(at, ":")) {
        char directory[ROOT_PATH_BYTES], python[ROOT_PATH_BYTES];
        size_t length = strcspn(at, ":");
        snprintf(directory, sizeof directory, "%.*s", (int)length, at);
        at += length;
        if (!path_join(python, directory, "python3") || access(python, X_OK) != 0)
            continue;
        if (strcmp(directory, "/usr/bin") == 0 || strcmp(directory, "/bin") == 0) {
            search(probes, getenv("HOME"), ".local/lib");
            search(probes, "/usr/local", "lib");
        }
        search(probes, directory, "../lib");
        return;
    }
}
