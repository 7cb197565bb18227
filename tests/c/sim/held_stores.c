#include "held_stores.h"

#include "check.h"

static struct store take(struct held_stores *held, int place) {
    struct store store = held->at[place];
    held->at[place] = held->at[--held->count];
    return store;
}

static void land_any(struct held_stores *held) {
    store_land(take(held, (int)(next_random(&held->random) % (uint64_t)held->count)));
}

void held_stores_add(struct held_stores *held, struct store store) {
    pthread_mutex_lock(&held->lock);
    for (int place = 0; place < held->count; place++)
        if (held->at[place].address == store.address)
            store_land(take(held, place));
    if (held->count == (int)COUNT_OF(held->at))
        land_any(held);
    if (next_random(&held->random) % 8 == 0)
        held->at[held->count++] = store;
    else
        store_land(store);
    pthread_mutex_unlock(&held->lock);
}

void held_stores_land(struct held_stores *held) {
    pthread_mutex_lock(&held->lock);
    while (held->count)
        land_any(held);
    pthread_mutex_unlock(&held->lock);
}
