#include "run/rank.h"

#include "base/settings.h"
#include "rank_variables.h"
#include "run/isolate_state.h"
#include "run/launchers.h"
#include "run/one_card.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WITHOUT_ISOLATE "use `ferry run` without --isolate, which also cures the mirror"

/* torch.distributed.launch and deepspeed give the local rank as an argument too. */
static void zero_argument(char **command, int local_rank) {
    const size_t length = strlen("--local-rank");
    for (; *command; command++) {
        if (strncmp(*command, "--local-rank", length) != 0 &&
            strncmp(*command, "--local_rank", length) != 0)
            continue;
        char *rest = *command + length;
        char *value = *rest == '=' ? rest + 1 : *rest ? NULL : command[1];
        if (value && read_rank(value) == local_rank)
            memcpy(value, "0", sizeof "0");
    }
}

static void zero_local_rank(char **command, int local_rank) {
    setenv("LOCAL_RANK", "0", true);
    zero_argument(command, local_rank);
}

static void narrow_masks(struct isolate_state *state, int local_rank) {
    state->rank_above = local_rank;
    state->masks = (struct text){0};
    keep_one_card(&state->inventory, local_rank, &state->masks);
    isolate_state_write(state);
    log_line("local rank %d has%s", local_rank,
             state->masks.length ? state->masks.string : " no card");
}

/* Whether the process may work out its global rank from LOCAL_RANK, as Lightning's do. */
static bool has_only_local_rank(const struct isolate_state *state, char **command, int local_rank) {
    if (local_rank == mpi_local_rank() || local_rank == slurm_local_rank())
        return false;
    int rank = read_rank(getenv("RANK"));
    if (rank >= 0) /* a script that runs itself again may pass on its own RANK */
        return local_rank > 0 && (rank < local_rank || rank == state->global_rank) &&
               getpid() != state->command_pid &&
               strcmp(parent_program_name().string, program_name(command)) == 0;
    /* With no sign of a job, LOCAL_RANK on ferry's own command line only chooses a card. */
    return getpid() != state->command_pid || getenv("WORLD_SIZE");
}

/* Leaves the process its true LOCAL_RANK and every card, with which it runs correctly. Ending it
 * here would be worse: the parent is often rank 0, and would wait for it or go on alone.
 * _isolation.py refuses both processes. */
static void leave_all_cards(struct isolate_state *state, int local_rank) {
    if (state->rank_above == RANK_NOT_ISOLATED)
        return;
    state->rank_above = RANK_NOT_ISOLATED;
    isolate_state_write(state);
    log_line("warning: local rank %d was not isolated: %s gave it no RANK of its own, so with "
             "LOCAL_RANK=0 it could take itself for rank 0. Set RANK too, or " WITHOUT_ISOLATE ".",
             local_rank, parent_program_name().string);
}

static ferry_result refuse_shared_card(const struct isolate_state *state, int local_rank) {
    /* A launcher's helper processes still have the MPI or SLURM variables of the rank above. */
    bool is_helper = local_rank == state->rank_above && !getenv("LOCAL_RANK");
    if (state->rank_above < 0 || local_rank == 0 || is_helper ||
        count_cards_for_ranks(&state->inventory) > 1)
        return FERRY_OK;
    return fail(
        FERRY_UNSUPPORTED,
        "--isolate refuses local rank %d of %s: that launcher runs inside a rank, whose one "
        "card all its ranks would share. Move `ferry run --isolate` to just before that "
        "launcher, with no local rank set, or " WITHOUT_ISOLATE ".",
        local_rank, parent_program_name().string);
}

static ferry_result refuse_other_host(const struct isolate_state *state) {
    char host[sizeof state->host] = "";
    gethostname(host, sizeof host - 1);
    if (strcmp(host, state->host) == 0)
        return FERRY_OK;
    return fail(
        FERRY_UNSUPPORTED,
        "--isolate knows the cards of %s, but this rank is on %s. Put `ferry run --isolate` "
        "after srun or mpirun and its options, or " WITHOUT_ISOLATE ".",
        state->host, host);
}

ferry_result isolate_if_rank(char **command) {
    const char *real_name = setting_name(SETTING_LOCAL_RANK);
    struct isolate_state state;
    if (!isolate_state_read(&state))
        return FERRY_OK;
    if (is_launcher(command)) { /* the launcher's ranks must not inherit these */
        unsetenv("LOCAL_RANK");
        unsetenv(real_name);
        return refuse_virtual_ranks(command);
    }
    int local_rank = find_local_rank(), inherited = read_rank(getenv(real_name));
    if (local_rank < 0)
        return FERRY_OK;
    if (inherited >= 0 && (local_rank == 0 || local_rank == inherited)) {
        /* A wrapper script may have put back the real local rank, or a mask of several cards. */
        zero_local_rank(command, inherited);
        if (count_cards_for_ranks(&state.inventory) > 1)
            narrow_masks(&state, inherited);
        return FERRY_OK;
    }
    TRY(refuse_shared_card(&state, local_rank));
    if (has_only_local_rank(&state, command, local_rank)) {
        unsetenv(real_name);
        leave_all_cards(&state, local_rank);
        return FERRY_OK;
    }
    TRY(refuse_other_host(&state));
    state.global_rank = read_rank(getenv("RANK"));
    set_number(real_name, local_rank, true);
    zero_local_rank(command, local_rank);
    narrow_masks(&state, local_rank);
    return FERRY_OK;
}
