/* A launch's view of memory. It checks and translates each address, applies the faults of loads and
 * stores, and leaves the rest to the lanes of tests/c/sim. */
#pragma once

#include "cpu_target.h"

struct card;

/* Needs the driver's lock, which the other functions here must be called without. */
struct view *view_create(const struct card *card, uint32_t blocks, uint64_t seed);
/* Each lane calls this first. */
void view_enter(struct view *entered);
/* Lets the launch's last stores land. */
void view_destroy(struct view *ended);

void *view_pointer(uint64_t address, size_t bytes);
uint64_t view_load_word(uint64_t address);
void view_store_word(uint64_t address, uint64_t word);
unit view_load_unit(uint64_t address);
void view_store_unit(uint64_t address, unit value);
uint64_t view_increment(uint64_t address);
void view_fence(void);
bool view_back_off(uint32_t polls);
