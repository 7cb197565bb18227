/* The calling thread's error message, and the log. */
#pragma once

#include "ferry.h"

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

enum { MESSAGE_BYTES = 1024 };

/* Returns true if `result` is a valid failure code. It is safe for a number from another
 * process. */
static inline bool is_failure(int32_t result) {
    return result > FERRY_PENDING && result <= FERRY_CORRUPTED;
}

/* Sets the thread's message, and keeps errno. The arguments may include ferry_last_error()
 * itself. */
void set_error_message(const char *format, ...) PRINTF_LIKE(1) __attribute__((cold));

/* Sets the thread's message, and evaluates to `result`. It is a macro so that static analysers see
 * the result. */
#define fail(result, ...) (set_error_message(__VA_ARGS__), (result))

/* Sets the thread's message to `action` and the text of errno. */
void set_system_message(const char *action);
#define fail_system(action) (set_system_message(action), FERRY_SYSTEM_ERROR)

#define TRY(call)                                                                                  \
    do {                                                                                           \
        ferry_result tried = (call);                                                               \
        if (tried != FERRY_OK)                                                                     \
            return tried;                                                                          \
    } while (0)

/* A failure with its message, kept for later or for another thread. All zeros is no failure. */
struct saved_error {
    ferry_result result;
    char message[MESSAGE_BYTES];
};

/* Saves `result` with the thread's message, if it is the first failure. Returns true if it was. */
bool error_save(struct saved_error *saved, ferry_result result);
/* Returns the saved result. If that is a failure, its message becomes the thread's. */
ferry_result error_restore(const struct saved_error *saved);

/* Prints one line to stderr, for what no return value can report. */
void log_line(const char *format, ...) PRINTF_LIKE(1);
