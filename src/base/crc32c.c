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
#endif

uint32_t crc32c(uint32_t crc, const void *data, size_t bytes) {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("sse4.2"))
        return by_instruction(crc, data, bytes);
#endif
    return crc32c_by_table(crc, data, bytes);
}
