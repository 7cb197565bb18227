/* The part of OpenSSL's ABI that Ferry uses, so that building needs none of it. */
#pragma once

#include "base/error.h"

struct ssl_st;
struct ssl_ctx_st;
struct ssl_method_st;
struct bio_st;
struct bio_method_st;
struct evp_cipher_st;
struct evp_cipher_ctx_st;
struct engine_st;
struct x509_store_ctx_st;
struct ossl_init_settings_st;

/* Each has OpenSSL's name after the prefix. */
enum {
    OS_OPENSSL_INIT_NO_ATEXIT = 0x80000,
    OS_TLS1_3_VERSION = 0x304,
    OS_SSL_CTRL_SET_MIN_PROTO_VERSION = 123,
    OS_SSL_CTRL_SET_MAX_PROTO_VERSION = 124,
    OS_SSL_OP_IGNORE_UNEXPECTED_EOF = 1 << 7,
    OS_SSL_VERIFY_PEER = 1,
    OS_SSL_ERROR_WANT_READ = 2,
    OS_SSL_ERROR_SYSCALL = 5,
    OS_SSL_ERROR_ZERO_RETURN = 6,
    OS_BIO_NOCLOSE = 0,
    OS_BIO_CTRL_INFO = 3,
    OS_EVP_CTRL_AEAD_GET_TAG = 0x10,
    OS_EVP_CTRL_AEAD_SET_TAG = 0x11,
};

typedef unsigned psk_client_function(struct ssl_st *, const char *, char *, unsigned,
                                     unsigned char *, unsigned);
typedef unsigned psk_server_function(struct ssl_st *, const char *, unsigned char *, unsigned);

/* clang-format off */
#define OPENSSL_FUNCTIONS(F)                                                                       \
    F(int, OPENSSL_init_ssl, uint64_t, const struct ossl_init_settings_st *)                       \
    F(void, ERR_clear_error, void)                                                                 \
    F(const struct ssl_method_st *, TLS_method, void)                                              \
    F(struct ssl_ctx_st *, SSL_CTX_new, const struct ssl_method_st *)                              \
    F(long, SSL_CTX_ctrl, struct ssl_ctx_st *, int, long, void *)                                  \
    F(uint64_t, SSL_CTX_set_options, struct ssl_ctx_st *, uint64_t)                                \
    F(int, SSL_CTX_set_ciphersuites, struct ssl_ctx_st *, const char *)                            \
    F(int, SSL_CTX_set_num_tickets, struct ssl_ctx_st *, size_t)                                   \
    F(struct ssl_st *, SSL_new, struct ssl_ctx_st *)                                               \
    F(void, SSL_free, struct ssl_st *)                                                             \
    F(int, SSL_set_ex_data, struct ssl_st *, int, void *)                                          \
    F(void *, SSL_get_ex_data, const struct ssl_st *, int)                                         \
    F(void, SSL_set_verify, struct ssl_st *, int, int (*)(int, struct x509_store_ctx_st *))        \
    F(void, SSL_set_psk_client_callback, struct ssl_st *, psk_client_function *)                   \
    F(void, SSL_set_psk_server_callback, struct ssl_st *, psk_server_function *)                   \
    F(void, SSL_set_connect_state, struct ssl_st *)                                                \
    F(void, SSL_set_accept_state, struct ssl_st *)                                                 \
    F(void, SSL_set_bio, struct ssl_st *, struct bio_st *, struct bio_st *)                        \
    F(int, SSL_do_handshake, struct ssl_st *)                                                      \
    F(int, SSL_session_reused, const struct ssl_st *)                                              \
    F(int, SSL_read, struct ssl_st *, void *, int)                                                 \
    F(int, SSL_write, struct ssl_st *, const void *, int)                                          \
    F(int, SSL_get_error, const struct ssl_st *, int)                                              \
    F(int, SSL_export_keying_material, struct ssl_st *, unsigned char *, size_t, const char *,     \
      size_t, const unsigned char *, size_t, int)                                                  \
    F(struct bio_st *, BIO_new_socket, int, int)                                                   \
    F(const struct bio_method_st *, BIO_s_mem, void)                                               \
    F(struct bio_st *, BIO_new, const struct bio_method_st *)                                      \
    F(long, BIO_ctrl, struct bio_st *, int, long, void *)                                          \
    F(int, BIO_read, struct bio_st *, void *, int)                                                 \
    F(const struct evp_cipher_st *, EVP_aes_128_gcm, void)                                         \
    F(struct evp_cipher_ctx_st *, EVP_CIPHER_CTX_new, void)                                        \
    F(void, EVP_CIPHER_CTX_free, struct evp_cipher_ctx_st *)                                       \
    F(int, EVP_CIPHER_CTX_ctrl, struct evp_cipher_ctx_st *, int, int, void *)                      \
    F(int, EVP_CipherInit_ex, struct evp_cipher_ctx_st *, const struct evp_cipher_st *,            \
      struct engine_st *, const unsigned char *, const unsigned char *, int)                       \
    F(int, EVP_CipherUpdate, struct evp_cipher_ctx_st *, unsigned char *, int *,                   \
      const unsigned char *, int)                                                                  \
    F(int, EVP_CipherFinal_ex, struct evp_cipher_ctx_st *, unsigned char *, int *)
/* clang-format on */

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration
#define DECLARE_OPENSSL_FUNCTION(result, name, ...) result (*name)(__VA_ARGS__);
extern struct openssl { OPENSSL_FUNCTIONS(DECLARE_OPENSSL_FUNCTION) } openssl;

/* Loads OpenSSL and fills in `openssl`. Only the first call does the work; all return its result.
 */
ferry_result openssl_load(void);

/* If the program has started OpenSSL first, that frees its state at exit, while Ferry's threads
 * still run. So each use lies between these two, and is left out if the first returns false. */
bool openssl_enter(void);
void openssl_leave(void);
