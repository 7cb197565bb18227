#pragma once

#include "ferry.h"

#include <string.h>

/* 128 bits in hexadecimal, and a NUL. */
enum { TOKEN_BYTES = 33 };

/* Ends a token that several jobs may have inherited, as from `ferry run ./sweep.sh`. */
#define SHARED_TOKEN_MARK '+'

static inline bool token_names_one_job(const char *token) {
    return token && *token && token[strlen(token) - 1] != SHARED_TOKEN_MARK;
}

ferry_result random_token(char token[TOKEN_BYTES]);
/* Takes as long wherever they differ. */
bool tokens_match(const char a[TOKEN_BYTES], const char b[TOKEN_BYTES]);

/* Bytes that depend only on the seed, and differ by position. Not for secrets. */
void random_fill(void *memory, size_t bytes, uint64_t seed);

/* A hash that goes on from `before`. It tells names apart, and is not made to resist attack. */
uint64_t fingerprint(uint64_t before, const char *text);
