#include "base/random.h"

#include "base/error.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

ferry_result random_token(char token[TOKEN_BYTES]) {
    uint64_t bits[2];
    if (getentropy(bits, sizeof bits) != 0)
        return fail_system("cannot get random bytes");
    snprintf(token, TOKEN_BYTES, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    return FERRY_OK;
}
