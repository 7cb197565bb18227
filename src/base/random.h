#pragma once

#include "ferry.h"

/* 128 bits in hexadecimal, and a NUL. */
enum { TOKEN_BYTES = 33 };

ferry_result random_token(char token[TOKEN_BYTES]);
