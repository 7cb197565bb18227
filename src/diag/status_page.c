#include "diag/status_page.h"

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
    struct status_page *status_page; /* while it has status entries */
    int fd;
    int count;
    uint32_t ever_used;
    bool taken[STATUS_ENTRIES];
} shown = {.lock = PTHREAD_MUTEX_INITIALIZER};

static ferry_result open_status_page(void) {
    const char *what = "the status board";
    char name[32];
    snprintf(name, sizeof name, STATUS_PAGE_PREFIX "%u", build_id);
    TRY(shared_file_create(name, what, sizeof *shown.status_page, S_IRUSR, &shown.fd));
    ferry_result result =
        shared_file_map(shown.fd, what, sizeof *shown.status_page, (void **)&shown.status_page);
    if (result != FERRY_OK)
        close(shown.fd);
    return result;
}

static ferry_result find_place(struct status_entry **status_entry) {
    if (shown.count == STATUS_ENTRIES) {
        *status_entry = aligned_alloc(_Alignof(struct status_entry), sizeof **status_entry);
        return *status_entry ? FERRY_OK : fail_system("cannot allocate a communicator");
    }
    if (!shown.status_page)
        TRY(open_status_page());
    uint32_t place = 0;
    while (shown.taken[place])
        place++;
    shown.taken[place] = true;
    shown.count++;
    if (place == shown.ever_used)
        atomic_store(&shown.status_page->entries_ever_used, ++shown.ever_used);
    *status_entry = &shown.status_page->entries[place];
    return FERRY_OK;
}

ferry_result status_entry_add(const struct rank_map *rank_map, int rank,
                              struct status_entry **status_entry) {
    pthread_mutex_lock(&shown.lock);
    ferry_result result = find_place(status_entry);
    pthread_mutex_unlock(&shown.lock);
    TRY(result);
    memset(*status_entry, 0, sizeof **status_entry);
    (*status_entry)->rank = rank;
    (*status_entry)->rank_map = *rank_map;
    atomic_store(&(*status_entry)->state, STATUS_STARTING);
    return FERRY_OK;
}

void status_entry_remove(struct status_entry *status_entry) {
    atomic_store(&status_entry->state, STATUS_FREE);
    pthread_mutex_lock(&shown.lock);
    if (!shown.status_page ||
        (uintptr_t)status_entry - (uintptr_t)shown.status_page >= sizeof *shown.status_page) {
        free(status_entry);
    } else {
        shown.taken[status_entry - shown.status_page->entries] = false;
        if (--shown.count == 0) {
            munmap(shown.status_page, sizeof *shown.status_page);
            close(shown.fd);
            shown.status_page = NULL;
            shown.ever_used = 0;
        }
    }
    pthread_mutex_unlock(&shown.lock);
}

void status_page_forget_after_fork(void) {
    if (shown.status_page)
        close(shown.fd);
    shown = (struct shown){.lock = PTHREAD_MUTEX_INITIALIZER};
}
