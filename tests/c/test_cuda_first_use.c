/* The turns of streams' first uses, on a driver whose stream is a variable that holds its id. */
#include "base/thread.h"
#include "check.h"
#include "device/cuda_first_use.h"

#include <pthread.h>
#include <stdatomic.h>

static cu_result stream_id(cu_stream stream, unsigned long long *id) {
    *id = *(unsigned long long *)stream;
    return CU_SUCCESS;
}

static bool takes_a_turn(unsigned long long id, enum stream_work work) {
    static _Thread_local unsigned long long stream;
    stream = id;
    bool is_locked = cuda_first_use_begin((cu_stream)&stream, work);
    cuda_first_use_end(is_locked);
    return is_locked;
}

/* All these streams have one handle, as when each is destroyed before the next is made. */
static void only_first_uses_take_turns(void) {
    for (unsigned long long id = 0; id < 100; id++)
        for (enum stream_work work = 0; work < WORK_KINDS; work++) {
            CHECK(takes_a_turn(id, work));
            CHECK(!takes_a_turn(id, work));
            CHECK(!id || !takes_a_turn(id - 1, work));
        }
}

static atomic_int inside;

static void *use_new_streams(void *first_id) {
    unsigned long long *id = first_id;
    for (int i = 0; i < 100; i++, ++*id) {
        bool is_locked = cuda_first_use_begin((cu_stream)id, WORK_KERNEL);
        CHECK(atomic_fetch_add(&inside, 1) == 0);
        sleep_for(50 * MICROSECOND);
        atomic_fetch_sub(&inside, 1);
        cuda_first_use_end(is_locked);
    }
    return NULL;
}

static void first_uses_do_not_overlap(void) {
    pthread_t other;
    CHECK(pthread_create(&other, NULL, use_new_streams, &(unsigned long long){1000}) == 0);
    use_new_streams(&(unsigned long long){2000});
    pthread_join(other, NULL);
}

static void *go_on_without_a_turn(void *unused) {
    CHECK(!takes_a_turn(3000, WORK_KERNEL));
    return unused;
}

static void a_blocked_first_use_does_not_stop_another(void) {
    pthread_t other;
    CHECK(cuda_first_use_begin((cu_stream) & (unsigned long long){4000}, WORK_KERNEL));
    CHECK(pthread_create(&other, NULL, go_on_without_a_turn, NULL) == 0);
    pthread_join(other, NULL);
    cuda_first_use_end(true);
}

int main(void) {
    cu.stream_id = stream_id;
    only_first_uses_take_turns();
    first_uses_do_not_overlap();
    a_blocked_first_use_does_not_stop_another();
    return 0;
}
