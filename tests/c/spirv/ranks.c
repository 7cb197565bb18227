#include "ranks.h"

#include "check.h"
#include "opencl.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { DEADLINE_SECONDS = 120 };

struct process self;

void renew_channels(void) {
    memset(self.arena, 0, sizeof *self.arena);
    self.state = (struct kernel_state){.owner = OWNER};
    self.rounds[0] = self.rounds[1] = 0;
}

static void begin_rank(int rank, int size, int file) {
    CHECK(!prctl(PR_SET_PDEATHSIG, SIGKILL));
    alarm(DEADLINE_SECONDS);
    self = (struct process){rank, size, .state.owner = OWNER};
    self.arena = mmap(NULL, sizeof *self.arena, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    self.counter = mmap((void *)CLOCK_ADDRESS, sizeof *self.counter, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(self.arena != MAP_FAILED && (uintptr_t)self.counter == CLOCK_ADDRESS);
}

int run_ranks(int size, const char *runtime, const char *binary, void (*function)(void)) {
    int file = memfd_create("arena", 0), killed = 0, status;
    CHECK(size <= MAX_RANKS && file >= 0 && !ftruncate(file, sizeof(struct arena)));
    for (int rank = 0; rank < size; rank++) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (child)
            continue;
        begin_rank(rank, size, file);
        opencl_open(runtime, binary);
        function();
        fflush(stdout);
        _exit(EXIT_SUCCESS);
    }
    while (wait(&status) > 0) {
        bool is_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
        CHECK_THAT(!status || is_killed, "a rank has ended with the status %#x", status);
        killed += is_killed;
    }
    return killed;
}
