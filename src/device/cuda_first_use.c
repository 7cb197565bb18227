#include "device/cuda_first_use.h"

#include <pthread.h>
#include <time.h>

/* A stream that has been forgotten only takes a turn again. */
enum { REMEMBERED_USES = 32 };

/* One lock serves the process, as each thread may have opened the card for itself. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Goes by the stream's id, as a new stream can get the handle of a destroyed one. A stream without
 * an id is bad, and the caller's own call reports that. */
static bool note_use(cu_stream stream, enum stream_work work) {
    static _Thread_local unsigned long long uses[REMEMBERED_USES];
    static _Thread_local unsigned count;
    unsigned long long id = 0;
    cu.stream_id(stream, &id);
    unsigned long long use = (id + 1) * WORK_KINDS + work;
    for (int at = 0; at < REMEMBERED_USES; at++)
        if (uses[at] == use)
            return false;
    uses[count++ % REMEMBERED_USES] = use;
    return true;
}

bool cuda_first_use_begin(cu_stream stream, enum stream_work work) {
    if (!note_use(stream, work))
        return false;
    /* The holder may be blocked on a full queue, which drains only once this rank has launched. */
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    return pthread_mutex_timedlock(&lock, &deadline) == 0;
}

void cuda_first_use_end(bool is_locked) {
    if (is_locked)
        pthread_mutex_unlock(&lock);
}
