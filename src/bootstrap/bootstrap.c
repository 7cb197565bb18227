#include "bootstrap/bootstrap.h"

#include "bootstrap/client.h"
#include "bootstrap/failure.h"
#include "bootstrap/root.h"

ferry_result bootstrap_exchange(struct bootstrap *bootstrap, ferry_result own,
                                struct payload payload) {
    TRY(error_restore(&bootstrap->error));
    if (bootstrap_is_root(bootstrap)) {
        root_exchange(bootstrap, own, payload);
    } else {
        ferry_result result = client_exchange(bootstrap, own, payload);
        if (result == FERRY_PENDING)
            return result;
        error_save(&bootstrap->error, result);
    }
    bootstrap->exchanges++;
    return error_restore(&bootstrap->error);
}

ferry_result bootstrap_check(struct bootstrap *bootstrap) {
    TRY(error_restore(&bootstrap->error));
    if (bootstrap_is_root(bootstrap))
        root_check(bootstrap);
    else
        error_save(&bootstrap->error, client_check(bootstrap));
    return error_restore(&bootstrap->error);
}

ferry_result bootstrap_report(struct bootstrap *bootstrap, ferry_result own,
                              struct payload payload) {
    return bootstrap_exchange(bootstrap, bootstrap_blame_self(bootstrap, own), payload);
}

ferry_result bootstrap_poll_aside(void *bootstrap, struct ranks missing) {
    TRY(bootstrap_check(bootstrap));
    return bootstrap_poll(bootstrap, missing, &(struct ranks){0});
}

ferry_result bootstrap_finish(struct bootstrap *bootstrap, ferry_result own) {
    if (own == FERRY_OK && bootstrap->rendezvous->last_check)
        own = bootstrap->rendezvous->last_check(bootstrap);
    return bootstrap_exchange(bootstrap, own, (struct payload){0});
}

void bootstrap_close(struct bootstrap *bootstrap) {
    client_close(bootstrap);
    acceptor_close(&bootstrap->root.acceptor);
}
