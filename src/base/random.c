#include "base/random.h"

#include "base/error.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

static ferry_result get_entropy(void *memory, size_t bytes) {
    return getentropy(memory, bytes) == 0 ? FERRY_OK : fail_system("cannot get random bytes");
}

ferry_result random_token(char token[TOKEN_BYTES]) {
    uint64_t bits[2];
    TRY(get_entropy(bits, sizeof bits));
    snprintf(token, TOKEN_BYTES, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    return FERRY_OK;
}

static uint64_t mix(uint64_t value) {
    value = (value ^ value >> 32) * 0x9e3779b97f4a7c15U;
    return value ^ value >> 29;
}

bool tokens_match(const char a[TOKEN_BYTES], const char b[TOKEN_BYTES]) {
    unsigned difference = 0;
    for (size_t i = 0; i < TOKEN_BYTES; i++)
        difference |= (unsigned char)(a[i] ^ b[i]);
    return difference == 0;
}

void random_fill(void *memory, size_t bytes, uint64_t seed) {
    uint64_t position = mix(mix(seed + 1)), word;
    char *at = memory;
    for (; bytes >= sizeof word; bytes -= sizeof word, at += sizeof word) {
        word = mix(position++);
        memcpy(at, &word, sizeof word);
    }
    word = mix(position);
    memcpy(at, &word, bytes);
}

uint64_t fingerprint(uint64_t before, const char *text) {
    do
        before = mix(before + (unsigned char)*text + 1);
    while (*text++);
    return before;
}

ferry_result random_id(uint64_t *id) {
    TRY(get_entropy(id, sizeof *id));
    *id |= 1;
    return FERRY_OK;
}
