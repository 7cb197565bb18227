#include "copies.h"

#include "faults.h"
#include "keys.h"
#include "memory.h"

#include <string.h>

static size_t least(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Gives NULL for unregistered memory. A range that runs off the end of an import counts as
 * unregistered. */
static struct region *region_of(const struct copy *copy, const char *address) {
    struct region *region = memory_at(copy->card->driver, address);
    bool runs_off =
        region && region->object.kind == IMPORT && copy->bytes > bytes_from(region, address);
    return runs_off ? NULL : region;
}

static void check_end(const struct copy *copy, const char *address) {
    const struct region *first = memory_at(copy->card->driver, address);
    if (!is_device_address(address) && !region_of(copy, address) && is_allowed(ALLOW_UNREGISTERED))
        return;
    REQUIRE(first || is_device_address(address), "a copy with the unregistered host pointer %p",
            (const void *)address);
    for (size_t done = 0; done < copy->bytes;) {
        const struct region *region = memory_at(copy->card->driver, address + done);
        /* A copy may span regions only if they are blocks of one reservation. */
        REQUIRE(first && region &&
                    (region == first || (region->object.kind == MAPPING &&
                                         region->object.owner == first->object.owner)),
                "a copy of %zu bytes at %p lies outside an allocation", copy->bytes,
                (const void *)address);
        require_reachable(region, copy->card, "a copy");
        done += bytes_from(region, address + done);
    }
}

static bool overlap(const void *a, size_t a_bytes, const void *b, size_t b_bytes) {
    return (uintptr_t)a < (uintptr_t)b + b_bytes && (uintptr_t)b < (uintptr_t)a + a_bytes;
}

void check_copy(const struct copy *copy) {
    if (!copy->bytes)
        return;
    check_end(copy, copy->to);
    if (!copy->from)
        return;
    check_end(copy, copy->from);
    if (overlap(copy->to, copy->bytes, copy->from, copy->bytes))
        violation("a copy whose source and target overlap");
}

bool has_unregistered_end(const struct copy *copy) {
    return !region_of(copy, copy->to) || !region_of(copy, copy->from);
}

/* These are the limits of Intel's driver on Battlemage. Virtual ranges always go to an engine. */
bool is_small_enough_for_cpu(const struct copy *copy) {
    bool down = is_device_address(copy->to);
    if (!copy->from || !copy->bytes || down == is_device_address(copy->from))
        return false;
    if (region_of(copy, down ? copy->to : copy->from)->object.kind == MAPPING)
        return false;
    if (has_unregistered_end(copy))
        return copy->bytes <= (down ? 10 * MIB : 64 * KIB);
    return copy->bytes <= (down ? 64 * KIB : 4 * KIB);
}

bool copy_touches(const struct copy *copy, const void *address, size_t bytes) {
    return copy->bytes && (overlap(copy->to, copy->bytes, address, bytes) ||
                           (copy->from && overlap(copy->from, copy->bytes, address, bytes)));
}

/* One end of a copy, as it advances through contiguous stretches of backing. */
struct cursor {
    const char *address;
    struct region *region;
};

static char *backing_of(struct cursor *end, size_t done, size_t *stretch) {
    const char *address = end->address + done;
    if (!end->region)
        return (char *)address;
    if (bytes_from(end->region, address) == 0)
        end->region = memory_at(end->region->driver, address);
    *stretch = least(*stretch, bytes_from(end->region, address));
    return end->region->backing + (address - end->region->address);
}

static void perform_fill(const struct copy *fill) {
    struct cursor to = {fill->to, region_of(fill, fill->to)};
    for (size_t done = 0, stretch; (stretch = fill->bytes - done); done += stretch) {
        char *target = backing_of(&to, done, &stretch);
        if (fill->pattern_bytes == 1)
            memset(target, fill->pattern[0], stretch);
        else
            for (size_t i = 0; i < stretch; i++)
                target[i] = fill->pattern[(done + i) & (fill->pattern_bytes - 1)];
    }
}

static bool is_of_kind(struct cursor end, enum kind kind) {
    return end.region && end.region->object.kind == kind;
}

static bool is_movable(struct cursor end) {
    return is_of_kind(end, IMPORT) || (end.region && end.region->is_movable);
}

static unsigned traits_of(struct cursor to, struct cursor from) {
    bool down = is_device_address(to.address);
    if (down == is_device_address(from.address))
        return 0;
    struct cursor host = down ? from : to;
    return (down ? DOWNWARD : UPWARD) | (is_of_kind(host, IMPORT) ? VIA_IMPORT : 0) |
           (is_of_kind(host, HOST_ALLOCATION) ? VIA_HOST : 0);
}

static bool crosses_blocks(struct cursor end, size_t bytes) {
    return end.region && bytes > bytes_from(end.region, end.address);
}

static const char *through_cache(struct region *region, const char *source, size_t bytes,
                                 bool stale) {
    if (!region->cache)
        region->cache = map_pages(2 * region->bytes);
    char *cached = region->cache + (source - region->backing), *seen = cached + region->bytes;
    for (size_t i = 0; i < bytes; i++)
        if (!stale || !seen[i])
            cached[i] = source[i];
    memset(seen, 1, bytes);
    return cached;
}

static void move(char *to, const char *from, size_t bytes, bool on_engine) {
    if (on_engine)
        pthread_mutex_unlock(&driver_lock);
    memcpy(to, from, bytes);
    if (on_engine)
        pthread_mutex_lock(&driver_lock);
}

void perform_copy(const struct copy *copy, struct late_bytes *late) {
    if (!copy->from) {
        perform_fill(copy);
        return;
    }
    struct cursor to = {copy->to, region_of(copy, copy->to)};
    struct cursor from = {copy->from, region_of(copy, copy->from)};
    unsigned traits = traits_of(to, from) | (late ? ON_ENGINE : 0);
    if (late && (is_movable(to) || is_movable(from)) && has_page_faults() && fires(PAGE_MOVED))
        return;
    if (fires_on_copy(DROPPED_BYTES, traits))
        return;
    if ((traits & VIA_IMPORT) && fires_on_copy(DROPPED_OFFSET, traits)) {
        struct cursor *host = traits & UPWARD ? &to : &from;
        host->address = host->region->address;
    }
    bool torn = (crosses_blocks(to, copy->bytes) || crosses_blocks(from, copy->bytes)) &&
                fires_on_copy(TORN_SEGMENTS, traits);
    bool stale = from.region && fires_on_copy(STALE_BYTES, traits);
    bool early = late && to.region && from.region && fires_on_copy(EARLY_EVENT, traits);
    bool wrong = fires_on_copy(WRONG_BYTES, traits);

    for (size_t done = 0, stretch; (stretch = copy->bytes - done); done += stretch) {
        char *target = backing_of(&to, done, &stretch);
        const char *source = backing_of(&from, done, &stretch);
        if (from.region && is_armed(STALE_BYTES))
            source = through_cache(from.region, source, stretch, stale);
        size_t tail = early && done + stretch == copy->bytes ? least(stretch, 256) : 0;
        move(target, source, stretch - tail, late);
        if (tail)
            *late = (struct late_bytes){target + stretch - tail, source + stretch - tail, tail};
        /* Add 1 to the byte, as a round trip would flip a flipped bit back. */
        if (wrong && done == 0)
            target[stretch / 2]++;
        if (torn)
            return;
    }
}

void deliver_late_bytes(struct late_bytes *late) {
    if (late->bytes)
        memcpy(late->to, late->from, late->bytes);
    late->bytes = 0;
}
