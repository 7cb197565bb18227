#include "net/tls.h"

#include "base/numbers.h"
#include "net/openssl.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

/* OpenSSL reads from the socket, one record at a time, so poll() shows whether more has come. It
 * writes to a queue in memory, as its own writes could raise SIGPIPE. */
struct tls {
    struct ssl_st *session;
    struct bio_st *queue;
    int socket;
    bool has_answered, is_secure;
    struct tls_key key;
};

static struct ssl_ctx_st *context;

/* ---- Opening ---- */

static unsigned give_key(struct ssl_st *session, const char *identity, unsigned char *key,
                         unsigned capacity) {
    const struct tls *tls = openssl.SSL_get_ex_data(session, 0);
    (void)identity;
    if (capacity < sizeof tls->key)
        return 0;
    memcpy(key, &tls->key, sizeof tls->key);
    return sizeof tls->key;
}

static unsigned offer_key(struct ssl_st *session, const char *hint, char *identity,
                          unsigned identity_capacity, unsigned char *key, unsigned capacity) {
    (void)hint;
    snprintf(identity, identity_capacity, "ferry");
    return give_key(session, identity, key, capacity);
}

/* A key from these callbacks is for suites with SHA-256. A cut stream loses only whole messages,
 * which the protocols above notice, so it counts as a close. */
static void make_context(void) {
    struct ssl_ctx_st *made = openssl.SSL_CTX_new(openssl.TLS_method());
    if (made &&
        openssl.SSL_CTX_ctrl(made, OS_SSL_CTRL_SET_MIN_PROTO_VERSION, OS_TLS1_3_VERSION, NULL) &&
        openssl.SSL_CTX_ctrl(made, OS_SSL_CTRL_SET_MAX_PROTO_VERSION, OS_TLS1_3_VERSION, NULL) &&
        openssl.SSL_CTX_set_ciphersuites(made, "TLS_AES_128_GCM_SHA256") &&
        openssl.SSL_CTX_set_num_tickets(made, 0) &&
        openssl.SSL_CTX_set_options(made, OS_SSL_OP_IGNORE_UNEXPECTED_EOF))
        context = made;
}

static bool start_session(struct tls *tls, bool is_client) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_context);
    struct ssl_st *session = tls->session = context ? openssl.SSL_new(context) : NULL;
    if (!session)
        return false;
    struct bio_st *socket = openssl.BIO_new_socket(tls->socket, OS_BIO_NOCLOSE);
    tls->queue = openssl.BIO_new(openssl.BIO_s_mem());
    openssl.SSL_set_bio(session, socket, tls->queue);
    if (is_client) {
        /* No authority is trusted, so a server cannot pass with a certificate in place of the key.
         */
        openssl.SSL_set_verify(session, OS_SSL_VERIFY_PEER, NULL);
        openssl.SSL_set_psk_client_callback(session, offer_key);
        openssl.SSL_set_connect_state(session);
    } else {
        openssl.SSL_set_psk_server_callback(session, give_key);
        openssl.SSL_set_accept_state(session);
    }
    return socket && tls->queue && openssl.SSL_set_ex_data(session, 0, tls);
}

ferry_result tls_open(int socket, bool is_client, const struct tls_key *key, struct tls **tls) {
    *tls = NULL;
    TRY(openssl_load());
    *tls = malloc(sizeof **tls);
    if (!*tls)
        return fail_system("cannot allocate a connection to another host");
    **tls = (struct tls){.socket = socket, .key = *key};
    bool has_started = false;
    if (openssl_enter()) {
        has_started = start_session(*tls, is_client);
        openssl.ERR_clear_error();
        openssl_leave();
    }
    if (has_started)
        return FERRY_OK;
    tls_close(tls);
    return fail(FERRY_SYSTEM_ERROR, "OpenSSL cannot start a TLS 1.3 session with AES-128-GCM");
}

void tls_close(struct tls **tls) {
    if (*tls && openssl_enter()) {
        openssl.SSL_free((*tls)->session);
        openssl_leave();
    }
    free(*tls);
    *tls = NULL;
}

/* ---- Steps. Each returns an errno, or DONE. ---- */

enum { DONE = -1 };

/* It also follows a failure, as the alert in the queue tells the peer of that. */
static int flush(struct tls *tls) {
    char *queued, spent[2048];
    for (long bytes; (bytes = openssl.BIO_ctrl(tls->queue, OS_BIO_CTRL_INFO, 0, &queued)) > 0;) {
        ssize_t sent = send(tls->socket, queued, MIN((size_t)bytes, 4 * sizeof spent),
                            MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent < 0)
            return errno;
        while (sent > 0)
            sent -= openssl.BIO_read(tls->queue, spent, (int)MIN((size_t)sent, sizeof spent));
    }
    return DONE;
}

/* Explains a call of OpenSSL's that has returned `status`, and has not succeeded. */
static int error_of(const struct tls *tls, int status, int for_bad_record) {
    int error = errno;
    switch (openssl.SSL_get_error(tls->session, status)) {
    case OS_SSL_ERROR_WANT_READ:
        return EAGAIN;
    case OS_SSL_ERROR_ZERO_RETURN:
        return 0;
    case OS_SSL_ERROR_SYSCALL:
        return error;
    default:
        return for_bad_record;
    }
}

static int handshake(struct tls *tls) {
    if (tls->is_secure)
        return DONE;
    errno = 0;
    int status = openssl.SSL_do_handshake(tls->session);
    int error = status == 1 ? DONE : error_of(tls, status, EKEYREJECTED);
    if (error == DONE && !openssl.SSL_session_reused(tls->session))
        return EKEYREJECTED;
    tls->is_secure = error == DONE;
    tls->has_answered |= error == EAGAIN && openssl.BIO_ctrl(tls->queue, OS_BIO_CTRL_INFO, 0, NULL);
    int flushed = flush(tls);
    return error == EAGAIN && flushed != DONE ? flushed : error;
}

static int receive(struct tls *tls, void *message, size_t bytes) {
    int error = handshake(tls);
    if (error != DONE)
        return error;
    errno = 0;
    int status = openssl.SSL_read(tls->session, message, (int)bytes);
    if (status > 0)
        return (size_t)status == bytes ? DONE : EBADMSG;
    error = error_of(tls, status, EBADMSG);
    flush(tls);
    return error;
}

static int send_message(struct tls *tls, const void *message, size_t bytes) {
    if (!tls->is_secure)
        return ENOTCONN;
    return openssl.SSL_write(tls->session, message, (int)bytes) > 0 ? flush(tls) : EPIPE;
}

/* OpenSSL keeps a thread's errors, and would take another library's for this session's. */
static bool begin(void) {
    if (!openssl_enter()) {
        errno = ESHUTDOWN;
        return false;
    }
    openssl.ERR_clear_error();
    return true;
}

static bool end(int error) {
    openssl.ERR_clear_error();
    openssl_leave();
    errno = MAX(error, 0);
    return error == DONE;
}

bool tls_handshake(struct tls *tls) {
    return begin() && end(handshake(tls));
}

bool tls_receive(struct tls *tls, void *message, size_t bytes) {
    return begin() && end(receive(tls, message, bytes));
}

bool tls_send(struct tls *tls, const void *message, size_t bytes) {
    return begin() && end(send_message(tls, message, bytes));
}

bool tls_flush(struct tls *tls) {
    return begin() && end(flush(tls));
}

bool tls_has_answered(const struct tls *tls) {
    return tls->has_answered;
}

bool tls_export(struct tls *tls, const char *label, uint64_t number, void *secret, size_t bytes) {
    if (!tls->is_secure || !begin())
        return false;
    int status = openssl.SSL_export_keying_material(
        tls->session, secret, bytes, label, strlen(label), (void *)&number, sizeof number, true);
    return end(status == 1 ? DONE : EINVAL);
}
