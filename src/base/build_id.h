#pragma once

#include <stdint.h>

/* A hash of the library's sources, which cmake/build_id.cmake generates. Processes share memory and
 * messages only if their hashes are equal, so layouts and plans need no version numbers. */
extern const uint32_t build_id;
