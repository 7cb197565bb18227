#include "bootstrap/known_address.h"

#include "bootstrap/join.h"

#include <errno.h>
#include <unistd.h>

/* Reading the list of all sockets is slow on a busy host. */
#define SEARCH_INTERVAL (200 * MILLISECOND)
#define SUFFIXED_NAME "%.60s-%s"

ferry_result listen_at_known_name(const char *name, int *listener) {
    ferry_result result = socket_listen(name, listener);
    if (result == FERRY_OK || errno != EADDRINUSE)
        return result;
    int occupant = socket_connect(name, true);
    if (occupant >= 0) {
        close(occupant);
        return FERRY_PENDING;
    }
    char suffix[TOKEN_BYTES], suffixed[SOCKET_NAME_BYTES];
    TRY(random_token(suffix));
    snprintf(suffixed, sizeof suffixed, SUFFIXED_NAME, name, suffix);
    return socket_listen(suffixed, listener);
}

static ferry_result join_under_any_suffix(struct bootstrap *bootstrap) {
    struct bootstrap_address plain = bootstrap->address;
    char prefix[SOCKET_NAME_BYTES];
    snprintf(prefix, sizeof prefix, SUFFIXED_NAME, plain.name, "");
    ferry_result result = FERRY_PENDING;
    FILE *list = socket_list_open();
    if (!list)
        return result;
    bootstrap->address_is_a_guess = true;
    while (result == FERRY_PENDING && socket_list_next(list, prefix, bootstrap->address.name))
        result = join_as_client(bootstrap, NULL);
    bootstrap->address_is_a_guess = false;
    fclose(list);
    bootstrap->address = plain;
    return result;
}

ferry_result join_at_known_address(struct bootstrap *bootstrap, union ip root_ip) {
    for (int64_t next_search = clock_now() + SEARCH_INTERVAL;;) {
        ferry_result result = join_as_client(bootstrap, NULL);
        if (result == FERRY_PENDING && clock_now() >= next_search) {
            result = join_under_any_suffix(bootstrap);
            next_search = clock_now() + SEARCH_INTERVAL;
        }
        if (result == FERRY_PENDING && ip_is_set(&root_ip))
            result = join_as_client(bootstrap, &root_ip);
        if (result != FERRY_PENDING)
            return result;
        /* At an address that several bootstraps use, the next attempt may reach the right one. */
        if (bootstrap->client.error == EKEYREJECTED && !bootstrap->rendezvous->is_early)
            return join_fail_without_root(bootstrap);
        result = join_pause(bootstrap);
        if (result == FERRY_TIMEOUT && ip_is_set(&root_ip))
            return fail(result, "%s at %s, port %d (%s)", ferry_last_error(),
                        ip_text(&root_ip).string, ip_port(&root_ip),
                        strerror(bootstrap->client.error));
        TRY(result);
    }
}
