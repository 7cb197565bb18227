#include "net/link.h"

#include "net/socket.h"
#include "net/tcp.h"

#include <stdlib.h>

ferry_result link_create(int socket, bool is_client, const struct tls_key *key,
                         struct link **made) {
    struct link *link = calloc(1, sizeof *link);
    *made = NULL;
    if (!link) {
        socket_close(&socket);
        return fail(FERRY_SYSTEM_ERROR, "cannot allocate a connection to another host");
    }
    link->is_client = is_client;
    link->owes_heartbeat = true;
    TAILQ_INIT(&link->remotes);
    TAILQ_INIT(&link->ready);
    ferry_result result = control_open(&link->control, socket, is_client, key, link);
    if (result == FERRY_OK)
        *made = link;
    else
        link_free(link);
    return result;
}

void link_free(struct link *link) {
    data_conn_free(&link->data);
    control_free(&link->control);
    free(link);
}

bool link_hello(const struct link *link, unsigned char hello[FABRIC_HELLO_BYTES]) {
    return tls_export(link->control.tls, "EXPERIMENTAL ferry hello", 0, hello, FABRIC_HELLO_BYTES);
}

void link_endure(struct link *link, int64_t timeout) {
    if (timeout <= link->timeout)
        return;
    link->timeout = timeout;
    tcp_endure(link->control.socket, timeout);
    tcp_endure(fabric_socket_of(link->data.endpoint), timeout);
}
