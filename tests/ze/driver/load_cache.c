#include "load_cache.h"

#include "check.h"

#include <pthread.h>

#define LASTING (2 * SECOND)
#define LONGEST_DELAY (2 * MILLISECOND)
/* A prime, so that slots and signals at round distances do not evict each other. */
enum { LINES = 65521 };

struct load_cache {
    pthread_mutex_t lock;
    uint64_t random;
    int64_t lasts_until; /* 0 if each word has a time of its own */
    struct line {
        uint64_t address, word;
        int64_t expires;
    } lines[LINES];
};

struct load_cache *load_cache_create(bool is_lasting, uint64_t seed) {
    struct load_cache *cache = allocate(sizeof *cache);
    pthread_mutex_init(&cache->lock, NULL);
    cache->random = seed;
    cache->lasts_until = is_lasting ? clock_now() + LASTING : 0;
    return cache;
}

void load_cache_destroy(struct load_cache *cache) {
    free(cache);
}

uint64_t load_cache_read(struct load_cache *cache, uint64_t address, uint64_t fresh) {
    struct line *line = &cache->lines[address / sizeof fresh % LINES];
    int64_t now = clock_now();
    pthread_mutex_lock(&cache->lock);
    if (line->address != address || now >= line->expires) {
        int64_t delay = (int64_t)(next_random(&cache->random) % LONGEST_DELAY);
        *line =
            (struct line){address, fresh, cache->lasts_until ? cache->lasts_until : now + delay};
    }
    uint64_t seen = line->word;
    pthread_mutex_unlock(&cache->lock);
    return seen;
}
