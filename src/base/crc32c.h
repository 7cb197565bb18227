/* CRC32C, by the processor's own instruction on x86-64 and else by a table. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Continues the checksum `crc` over `data`. It does not invert the bits before or after. */
uint32_t crc32c(uint32_t crc, const void *data, size_t bytes);
uint32_t crc32c_by_table(uint32_t crc, const void *data, size_t bytes);
