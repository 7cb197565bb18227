#include "bootstrap/launcher.h"

#include "base/numbers.h"
#include "base/proc.h"
#include "base/random.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void add_variable(struct text *id, const char *name) {
    const char *value = getenv(name);
    if (value && *value)
        text_add(id, "%s=%s ", name, value);
}

/* TORCHELASTIC_RUN_ID is "none" by default, but each run's log folder has a random name. */
static void add_torchrun(struct text *id, int size) {
    (void)size;
    const char *file = getenv("TORCHELASTIC_ERROR_FILE"), *attempt = NULL;
    for (const char *at = file; at && (at = strstr(at, "/attempt_")); at++)
        attempt = at;
    if (attempt)
        text_add(id, "%.*s", (int)(attempt - file), file);
}

/* In Open MPI 4 the namespace has only 16 bits that vary, so the server's port counts too. */
static void add_open_mpi(struct text *id, int size) {
    (void)size;
    add_variable(id, "PMIX_SERVER_URI2");
    add_variable(id, "PMIX_NAMESPACE");
}

static void add_slurm(struct text *id, int size) {
    (void)size;
    add_variable(id, "SLURM_JOB_ID");
    add_variable(id, "SLURM_STEP_ID");
}

/* The launcher of MPICH and Intel MPI sets no id, but each run has one proxy process on a host. */
static void add_hydra(struct text *id, int size) {
    struct stat pids;
    if (!proc_is_usable() || stat("/proc/self/ns/pid", &pids) != 0)
        return;
    int proxy = getppid();
    while (proc_began_with(proxy, "PMI_SIZE", size))
        proxy = proc_parent(proxy);
    if (proxy > 1)
        text_add(id, "%d in %ju", proxy, (uintmax_t)pids.st_ino);
}

static const struct launcher {
    const char *size_variable, *rank_variable;
    void (*add_id)(struct text *id, int size);
} launchers[] = {{"ROLE_WORLD_SIZE", "ROLE_RANK", add_torchrun},
                 {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", add_open_mpi},
                 {"SLURM_STEP_NUM_TASKS", "SLURM_PROCID", add_slurm},
                 {"PMI_SIZE", "PMI_RANK", add_hydra}};

/* Returns the number in an environment variable, or -1. */
static int number_in(const char *variable) {
    const char *text = getenv(variable);
    uint64_t number;
    return text && parse_number(text, &number) && number <= INT32_MAX ? (int)number : -1;
}

/* Variables are inherited, so a launcher counts only if it has started as many tasks as the job has
 * ranks. */
static struct text id_of(const struct launcher *launcher, int size) {
    struct text id = {0};
    if (number_in(launcher->size_variable) == size)
        launcher->add_id(&id, size);
    return id;
}

uint64_t launcher_run_id(int size) {
    uint64_t hash = 0;
    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        struct text id = id_of(&launchers[i], size);
        if (id.length)
            hash = fingerprint(hash, id.string);
    }
    return hash;
}

bool launcher_started_both(int size, int pid) {
    for (size_t i = 0; i < COUNT_OF(launchers); i++) {
        const char *variable = launchers[i].rank_variable;
        if (id_of(&launchers[i], size).length &&
            !proc_began_with(pid, variable, number_in(variable)))
            return true;
    }
    return false;
}
