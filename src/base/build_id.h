#pragma once

#include <stdint.h>

/* A hash of the library's sources, which cmake/build_id.cmake generates. Processes share memory and
 * messages only if theirs are equal, so no change of a layout or a plan needs a number raised. */
extern const uint32_t build_id;
