#include "base/crc32c.h"

#include <pthread.h>
#include <string.h>

#define REFLECTED_POLYNOMIAL 0x82f63b78U

static uint32_t table[256];

static void fill_table(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? REFLECTED_POLYNOMIAL : 0);
        table[byte] = crc;
    }
}

uint32_t crc32c_by_table(uint32_t crc, const void *data, size_t bytes) {
    static pthread_once_t filled = PTHREAD_ONCE_INIT;
    pthread_once(&filled, fill_table);
    for (const unsigned char *at = data; bytes; bytes--)
        crc = crc >> 8 ^ table[(crc ^ *at++) & 0xff];
    return crc;
}

#if defined(__x86_64__)
__attribute__((target("sse4.2"))) static uint32_t by_instruction(uint64_t crc, const char *at,
                                                                 size_t bytes) {
    for (uint64_t word; bytes >= sizeof word; bytes -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        crc = __builtin_ia32_crc32di(crc, word);
    }
    for (; bytes; bytes--)
        crc = __builtin_ia32_crc32qi((uint32_t)crc, (unsigned char)*at++);
    return (uint32_t)crc;
}

/* The instruction takes three cycles, and one can start in each. So long data is summed in three
 * lanes side by side. */
#define LANE_BYTES ((size_t)2048)

/* What each bit of a checksum becomes after a lane of zeros. */
static uint32_t after_lane[32];

static void fill_after_lane(void) {
    static const char zeros[LANE_BYTES];
    for (int bit = 0; bit < 32; bit++)
        after_lane[bit] = by_instruction(1U << bit, zeros, LANE_BYTES);
}

/* A CRC is linear, so a lane that was summed from 0 can be appended afterwards. */
static uint32_t append_lane(uint32_t crc, uint32_t lane) {
    for (int bit = 0; bit < 32; bit++)
        lane ^= after_lane[bit] & -(crc >> bit & 1);
    return lane;
}

__attribute__((target("sse4.2"))) static uint32_t by_lanes(uint32_t crc, const char *at,
                                                           size_t bytes) {
    static pthread_once_t filled = PTHREAD_ONCE_INIT;
    pthread_once(&filled, fill_after_lane);
    for (; bytes >= 3 * LANE_BYTES; bytes -= 3 * LANE_BYTES, at += 3 * LANE_BYTES) {
        uint64_t lanes[3] = {crc}, word;
        for (size_t offset = 0; offset < LANE_BYTES; offset += sizeof word) {
#pragma GCC unroll 3
            for (size_t lane = 0; lane < 3; lane++) {
                memcpy(&word, at + lane * LANE_BYTES + offset, sizeof word);
                lanes[lane] = __builtin_ia32_crc32di(lanes[lane], word);
            }
        }
        crc = append_lane(append_lane((uint32_t)lanes[0], (uint32_t)lanes[1]), (uint32_t)lanes[2]);
    }
    return by_instruction(crc, at, bytes);
}
#endif

uint32_t crc32c(uint32_t crc, const void *data, size_t bytes) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("sse4.2"))
        return bytes < 3 * LANE_BYTES ? by_instruction(crc, data, bytes)
                                      : by_lanes(crc, data, bytes);
#endif
    return crc32c_by_table(crc, data, bytes);
}
