/* Finds a Python whose torch can capture on these cards, and runs ferryccl._selftest on it. */
#include "base/text.h"
#include "launch.h"
#include "selftest/kernel_steps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* The module answers with one line. To a probe it says "ready", or what is missing. */
static const char program[] = "try:\n"
                              "    from ferryccl._selftest import main\n"
                              "except ImportError:\n"
                              "    print('has no ferryccl, or an older one')\n"
                              "else:\n"
                              "    main()\n";

struct python {
    char path[PATH_MAX];
    const char *action, *device;
    int output;
    char answer[MESSAGE_BYTES / 2];
};

/* Python would import from the working directory, so that is left. */
static int become_python(void *context) {
    const struct python *python = context;
    if (dup2(python->output, STDOUT_FILENO) >= 0 && chdir("/") == 0)
        execl(python->path, python->path, "-c", program, python->action, python->device, NULL);
    return EXIT_FAILURE;
}

/* Gives the exit status, and keeps the last line that was printed. */
static int ask(struct python *python, const char *action, int ranks) {
    char *answer = python->answer;
    *answer = '\0';
    python->action = action;
    python->output = memfd_create("answer", MFD_CLOEXEC);
    if (python->output < 0)
        return EXIT_FAILURE;
    unsetenv("MASTER_PORT");
    int status = launch(ranks, become_python, python);
    FILE *lines = fdopen(python->output, "r");
    if (lines) {
        fseek(lines, 0, SEEK_SET);
        while (fgets(answer, sizeof python->answer, lines))
            answer[strcspn(answer, "\n")] = '\0';
        fclose(lines);
    }
    return status;
}

static bool has_python(struct python *python, const char *directory, size_t length) {
    snprintf(python->path, sizeof python->path, "%.*s/python3", (int)length, directory);
    return *directory == '/' && access(python->path, X_OK) == 0;
}

static bool find_beside_command(struct python *python) {
    char command[PATH_MAX] = "";
    const char *slash =
        readlink("/proc/self/exe", command, sizeof command - 1) > 0 ? strrchr(command, '/') : NULL;
    return slash && has_python(python, command, (size_t)(slash - command));
}

static bool find_on_path(struct python *python) {
    for (const char *at = getenv("PATH"); at && *at; at += strspn(at, ":")) {
        size_t length = strcspn(at, ":");
        if (has_python(python, at, length))
            return true;
        at += length;
    }
    return false;
}

/* The report names no path, as one may hold a user's name. */
static bool is_ready(struct python *python, bool exists, const char *place, struct text *why_not) {
    bool answers = exists && ask(python, "probe", 1) == 0;
    if (answers && strcmp(python->answer, "ready") == 0)
        return true;
    text_add(why_not, "%spython3 %s %s", why_not->length ? ", and " : "", place,
             answers  ? python->answer
             : exists ? "fails"
                      : "is missing");
    return false;
}

ferry_result replay_torch_graph(int child, void *data) {
    (void)child;
    struct step_run *run = data;
    struct python python = {.device = run->report->driver == DRIVER_ZE ? "xpu" : "cuda"};
    struct text why_not = {0};
    if (!is_ready(&python, find_beside_command(&python), "beside the command", &why_not) &&
        !is_ready(&python, find_on_path(&python), "on PATH", &why_not)) {
        atomic_store(&run->is_left_out, true);
        snprintf(run->note, sizeof run->note, "%s", why_not.string);
        return FERRY_OK;
    }
    int status = ask(&python, "replay", run->report->ranks);
    if (status != 0)
        return fail(FERRY_DEVICE_ERROR, "the job exited with status %d%s%s", status,
                    *python.answer ? ": " : "", python.answer);
    snprintf(run->note, sizeof run->note, "%s", python.answer);
    return FERRY_OK;
}
