#pragma once

#include "ferry.h"

#include <string.h>

/* A token is 128 bits in hexadecimal, and a NUL. */
enum { TOKEN_BYTES = 33 };

/* A token ends with this mark if several jobs may have inherited it, as under `ferry run
 * ./sweep.sh`. */
#define SHARED_TOKEN_MARK '+'

static inline bool token_names_one_job(const char *token) {
    return token && *token && token[strlen(token) - 1] != SHARED_TOKEN_MARK;
}

/* `ferry run` begins the tokens that it makes with this, as other hosts do not know them. */
#define LOCAL_TOKEN_PREFIX "run-"

ferry_result random_token(char token[TOKEN_BYTES]);
/* Makes a number that is not 0, and that nobody can guess. */
ferry_result random_id(uint64_t *id);
/* Compares two tokens in constant time. */
bool tokens_match(const char a[TOKEN_BYTES], const char b[TOKEN_BYTES]);

/* Fills memory with pseudo-random bytes that depend only on the seed and the position. They are not
 * fit for secrets. */
void random_fill(void *memory, size_t bytes, uint64_t seed);

/* Continues the hash `before` over `text`. The hash tells names apart, and is not cryptographic. */
uint64_t fingerprint(uint64_t before, const char *text);
