#include "run/libnccl.h"

#include "run/preload.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SONAME "libnccl.so.2"
/* The same library, under a name that the loader cannot find in NVIDIA's folder first. */
#define ALIAS "libferry_nccl.so"
#define USER "ferry"

/* A build has the first of these. The build's scripts give the places in an installation. */
static const char *const places[] = {"nccl/" SONAME, LIBNCCL_PLACES, NULL};

ferry_result libnccl_find(char path[PATH_MAX]) {
    return preload_find(USER, places, path);
}

/* ---- Other copies of NCCL ---- */

/* This command was started with the same LD_PRELOAD, so the loader knows what each entry is. */
static void *loaded(const char *name) {
    return dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
}

static bool is_libnccl(const char *entry) {
    const char *name = basename(entry);
    return strncmp(name, "libnccl.so", strlen("libnccl.so")) == 0 || strcmp(name, ALIAS) == 0 ||
           (loaded(entry) && loaded(entry) == loaded(SONAME));
}

static bool is_ferrys(const char *entry) {
    return is_libnccl(entry) && loaded(entry) && dlsym(loaded(entry), "ferry_version");
}

static void say_ignored(const char *variable, const char *value) {
    log_line(
        "ignoring %.500s in %s, so that direct calls to NCCL reach Ferry; --no-libnccl keeps it",
        value, variable);
}

static bool gives_way(const char *entry) {
    if (is_libnccl(entry) && !is_ferrys(entry))
        say_ignored("LD_PRELOAD", entry);
    return is_libnccl(entry);
}

/* Without its variable, a server opens the soname, and so gets the library that is loaded. Ferry's
 * path would not do as well: vLLM copies it to other hosts, and says nothing if it is wrong there.
 */
static void unset_servers_paths(const char *own) {
    static const char *const variables[] = {"VLLM_NCCL_SO_PATH", "SGLANG_NCCL_SO_PATH"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);
        if (value && *value && strcmp(value, own) != 0)
            say_ignored(variables[i], value);
        unsetenv(variables[i]);
    }
}

/* ---- Preloading ---- */

/* AddressSanitizer ends a program in which its runtime is not the first library, lest another have
 * its own malloc. This one has not. The user's options come later, and so count. */
static ferry_result let_sanitized_programs_start(void) {
    static const char option[] = "verify_asan_link_order=0";
    const char *before = getenv("ASAN_OPTIONS");
    char *value;
    if (before && strstr(before, option))
        return FERRY_OK;
    if (asprintf(&value, "%s%s%s", option, before ? ":" : "", before ? before : "") < 0)
        return fail_system("cannot set a variable");
    setenv("ASAN_OPTIONS", value, true);
    free(value);
    return FERRY_OK;
}

static ferry_result preload(void) {
    char path[PATH_MAX], alias[PATH_MAX + sizeof ALIAS];
    TRY(libnccl_find(path));
    TRY(preload_check(USER, path));
    snprintf(alias, sizeof alias, "%.*s/" ALIAS, (int)(strrchr(path, '/') - path), path);
    TRY(preload_remove(gives_way));
    TRY(preload_add(strchr(path, ' ') ? alias : path));
    unset_servers_paths(path);
    return let_sanitized_programs_start();
}

/* An outer `ferry run` may have preloaded the library. */
static ferry_result undo_preload(void) {
    char path[PATH_MAX];
    TRY(preload_remove(is_ferrys));
    return libnccl_find(path) == FERRY_OK ? preload_remove_folder_of(path) : FERRY_OK;
}

static bool replaces_nccl(const char *names) {
    for (const char *name = names; *name; name += *name == ',') {
        size_t length = strcspn(name, ",");
        if (length == strlen("nccl") && strncmp(name, "nccl", length) == 0)
            return true;
        name += length;
    }
    return false;
}

/* AMD's RCCL has NCCL's names, and Ferry's library would take them without serving its cards. */
static bool may_use_rccl(const struct machine *machine) {
    for (int gpu = 0; gpu < machine->gpu_count; gpu++)
        if (strcmp(machine->gpus[gpu].driver, "amdgpu") == 0)
            return !machine_cards(machine, PCI_VENDOR_NVIDIA);
    return false;
}

ferry_result libnccl_prepare(const struct machine *machine, const struct settings *settings) {
    uint64_t choice = settings->number[SETTING_LIBNCCL];
    if (choice != LIBNCCL_AUTO)
        return choice == LIBNCCL_ON ? preload() : undo_preload();
    if (replaces_nccl(settings->text[SETTING_REPLACE]) && !may_use_rccl(machine) &&
        preload() != FERRY_OK)
        log_line("warning: direct calls to NCCL will not reach Ferry: %s. (--no-libnccl silences "
                 "this.)",
                 ferry_last_error());
    return FERRY_OK;
}
