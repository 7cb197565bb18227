#include "arena/board.h"

#include "base/build_id.h"
#include "base/shared_file.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static struct shown {
    pthread_mutex_t lock;
    struct board *board; /* while it has notices */
    int fd;
    int count;
    uint32_t ever_used;
    bool taken[BOARD_NOTICES];
} shown = {.lock = PTHREAD_MUTEX_INITIALIZER};

static ferry_result open_board(void) {
    const char *what = "the status board";
    char name[32];
    snprintf(name, sizeof name, BOARD_PREFIX "%u", build_id);
    TRY(shared_file_create(name, what, sizeof *shown.board, S_IRUSR, &shown.fd));
    ferry_result result =
        shared_file_map(shown.fd, what, sizeof *shown.board, (void **)&shown.board);
    if (result != FERRY_OK)
        close(shown.fd);
    return result;
}

static ferry_result find_place(struct notice **notice) {
    if (shown.count == BOARD_NOTICES) {
        *notice = aligned_alloc(_Alignof(struct notice), sizeof **notice);
        return *notice ? FERRY_OK : fail_system("cannot allocate a communicator");
    }
    if (!shown.board)
        TRY(open_board());
    uint32_t place = 0;
    while (shown.taken[place])
        place++;
    shown.taken[place] = true;
    shown.count++;
    if (place == shown.ever_used)
        atomic_store(&shown.board->notices_ever_used, ++shown.ever_used);
    *notice = &shown.board->notices[place];
    return FERRY_OK;
}

ferry_result board_post(const struct group *group, int rank, struct notice **notice) {
    pthread_mutex_lock(&shown.lock);
    ferry_result result = find_place(notice);
    pthread_mutex_unlock(&shown.lock);
    TRY(result);
    memset(*notice, 0, sizeof **notice);
    (*notice)->rank = rank;
    (*notice)->group = *group;
    atomic_store(&(*notice)->state, NOTICE_STARTING);
    return FERRY_OK;
}

void board_remove(struct notice *notice) {
    atomic_store(&notice->state, NOTICE_FREE);
    pthread_mutex_lock(&shown.lock);
    if (!shown.board || (uintptr_t)notice - (uintptr_t)shown.board >= sizeof *shown.board) {
        free(notice);
    } else {
        shown.taken[notice - shown.board->notices] = false;
        if (--shown.count == 0) {
            munmap(shown.board, sizeof *shown.board);
            close(shown.fd);
            shown.board = NULL;
            shown.ever_used = 0;
        }
    }
    pthread_mutex_unlock(&shown.lock);
}

void board_forget_after_fork(void) {
    if (shown.board)
        close(shown.fd);
    shown = (struct shown){.lock = PTHREAD_MUTEX_INITIALIZER};
}
