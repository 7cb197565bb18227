#include "net/openssl.h"

#include "base/numbers.h"
#include "base/thread.h"

#include <dlfcn.h>
#include <stdio.h>

#define REMEDY "install it on every host, with `apt install libssl3` or `dnf install openssl-libs`"
/* A forked child may have inherited a count that no thread of its own will lower. */
#define LONGEST_USE (100 * MILLISECOND)

struct openssl openssl;
static char load_failure[MESSAGE_BYTES];
static atomic_int users;
static atomic_bool has_ended;

bool openssl_enter(void) {
    atomic_fetch_add(&users, 1);
    if (!atomic_load(&has_ended))
        return true;
    openssl_leave();
    return false;
}

void openssl_leave(void) {
    atomic_fetch_sub(&users, 1);
}

static void end_use(void) {
    atomic_store(&has_ended, true);
    for (int64_t waited = 0; atomic_load(&users) && waited < LONGEST_USE;)
        waited += nap_and_count(waited);
}

static void *find(void *library, const char *symbol) {
    void *function = dlsym(library, symbol);
    if (!function)
        snprintf(load_failure, sizeof load_failure, "OpenSSL lacks %s; " REMEDY, symbol);
    return function;
}

static void load(void) {
    void *library = dlopen("libssl.so.3", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(load_failure, sizeof load_failure,
                 "a job on several hosts needs OpenSSL 3 (%s); " REMEDY, dlerror());
        return;
    }
#define FIND(result, name, ...) find(library, #name),
    openssl = (struct openssl){OPENSSL_FUNCTIONS(FIND)};
    int (*call_at_cleanup)(void (*)(void)) = find(library, "OPENSSL_atexit");
    if (!*load_failure &&
        !(openssl.OPENSSL_init_ssl(OS_OPENSSL_INIT_NO_ATEXIT, NULL) && call_at_cleanup(end_use)))
        snprintf(load_failure, sizeof load_failure, "OpenSSL cannot start");
}

ferry_result openssl_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return *load_failure ? fail(FERRY_UNSUPPORTED, "%s", load_failure) : FERRY_OK;
}
