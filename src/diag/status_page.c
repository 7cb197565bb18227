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
    struct status_page *page; /* NULL while it has no entries */
    int fd;
    int count;
    uint32_t ever_used;
    bool taken[STATUS_ENTRIES];
} shown = {.lock = PTHREAD_MUTEX_INITIALIZER};

static ferry_result open_status_page(void) {
    const char *what = "the status page";
    char name[32];
    snprintf(name, sizeof name, STATUS_PAGE_PREFIX "%u", build_id);
    TRY(shared_file_create(name, what, sizeof *shown.page, S_IRUSR, &shown.fd));
    ferry_result result = shared_file_map(shown.fd, what, sizeof *shown.page, (void **)&shown.page);
    if (result != FERRY_OK)
        close(shown.fd);
    return result;
}

static ferry_result find_free_entry(struct status_entry **entry) {
    if (shown.count == STATUS_ENTRIES) {
        *entry = aligned_alloc(_Alignof(struct status_entry), sizeof **entry);
        return *entry ? FERRY_OK : fail_system("cannot allocate a communicator");
    }
    if (!shown.page)
        TRY(open_status_page());
    uint32_t index = 0;
    while (shown.taken[index])
        index++;
    shown.taken[index] = true;
    shown.count++;
    if (index == shown.ever_used)
        atomic_store(&shown.page->entries_ever_used, ++shown.ever_used);
    *entry = &shown.page->entries[index];
    return FERRY_OK;
}

ferry_result status_entry_add(const struct rank_map *rank_map, int rank,
                              struct status_entry **entry) {
    pthread_mutex_lock(&shown.lock);
    ferry_result result = find_free_entry(entry);
    pthread_mutex_unlock(&shown.lock);
    TRY(result);
    memset(*entry, 0, sizeof **entry);
    (*entry)->rank = rank;
    (*entry)->rank_map = *rank_map;
    atomic_store(&(*entry)->state, STATUS_STARTING);
    return FERRY_OK;
}

void status_entry_remove(struct status_entry *entry) {
    atomic_store(&entry->state, STATUS_FREE);
    pthread_mutex_lock(&shown.lock);
    if (!shown.page || (uintptr_t)entry - (uintptr_t)shown.page >= sizeof *shown.page) {
        free(entry);
    } else {
        shown.taken[entry - shown.page->entries] = false;
        if (--shown.count == 0) {
            munmap(shown.page, sizeof *shown.page);
            close(shown.fd);
            shown.page = NULL;
            shown.ever_used = 0;
        }
    }
    pthread_mutex_unlock(&shown.lock);
}

void status_page_forget_after_fork(void) {
    if (shown.page)
        close(shown.fd);
    shown = (struct shown){.lock = PTHREAD_MUTEX_INITIALIZER};
}
