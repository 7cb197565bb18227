/* Hints to the processor's caches. */
#pragma once

/* Takes a line from other cores ahead of a store. On x86 the built-in fetches it only to read,
 * unless the build targets a particular processor. */
static inline void prefetch_to_write(const void *line) {
#if defined(__x86_64__)
    __asm__ volatile("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(line, 1);
#endif
}
