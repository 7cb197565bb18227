/* The words of host memory that a launch has read, for the faults that keep returning them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A lasting cache keeps every word until the launch is 2 s old. Any other keeps each for up to
 * 2 ms. */
struct load_cache *load_cache_create(bool is_lasting, uint64_t seed);
void load_cache_destroy(struct load_cache *cache);
/* Gives what a load sees, when the memory holds `fresh`. */
uint64_t load_cache_read(struct load_cache *cache, uint64_t address, uint64_t fresh);
