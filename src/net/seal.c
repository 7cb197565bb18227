#include "net/seal.h"

#include "base/crc32c.h"
#include "net/openssl.h"

static bool change_key(struct seal *seal) {
    unsigned char key[16];
    const char *label = seal->is_from_client ? "EXPERIMENTAL ferry client frames"
                                             : "EXPERIMENTAL ferry server frames";
    if (!seal->cipher)
        seal->cipher = openssl.EVP_CIPHER_CTX_new();
    bool has_changed =
        seal->cipher &&
        tls_export(seal->tls, label, seal->frames / FRAMES_PER_KEY, key, sizeof key) &&
        openssl.EVP_CipherInit_ex(seal->cipher, openssl.EVP_aes_128_gcm(), NULL, key, NULL,
                                  seal->is_outgoing);
    explicit_bzero(key, sizeof key);
    return has_changed;
}

static bool run_cipher(struct seal *seal, unsigned char *frame, size_t bytes) {
    unsigned char nonce[12] = {0}, *tag = frame + bytes;
    int length;
    memcpy(nonce, &seal->frames, sizeof seal->frames);
    if ((!seal->cipher || seal->frames % FRAMES_PER_KEY == 0) && !change_key(seal))
        return false;
    struct evp_cipher_ctx_st *cipher = seal->cipher;
    return openssl.EVP_CipherInit_ex(cipher, NULL, NULL, NULL, nonce, seal->is_outgoing) > 0 &&
           openssl.EVP_CipherUpdate(cipher, frame, &length, frame, (int)bytes) > 0 &&
           (seal->is_outgoing ||
            openssl.EVP_CIPHER_CTX_ctrl(cipher, OS_EVP_CTRL_AEAD_SET_TAG, TAG_BYTES, tag) > 0) &&
           openssl.EVP_CipherFinal_ex(cipher, tag, &length) > 0 &&
           (!seal->is_outgoing ||
            openssl.EVP_CIPHER_CTX_ctrl(cipher, OS_EVP_CTRL_AEAD_GET_TAG, TAG_BYTES, tag) > 0);
}

static bool run_checksum(const struct seal *seal, char *frame, size_t bytes) {
    uint64_t tag[TAG_BYTES / sizeof(uint64_t)] = {seal->frames, crc32c(UINT32_MAX, frame, bytes)};
    if (seal->is_outgoing)
        memcpy(frame + bytes, tag, sizeof tag);
    return memcmp(frame + bytes, tag, sizeof tag) == 0;
}

bool seal_apply(struct seal *seal, char *frame, size_t bytes) {
    bool has_passed = false;
    if (!seal->tls) {
        has_passed = run_checksum(seal, frame, bytes);
    } else if (openssl_enter()) {
        has_passed = run_cipher(seal, (unsigned char *)frame, bytes);
        openssl_leave();
    }
    seal->frames++;
    return has_passed;
}

void seal_free(struct seal *seal) {
    if (seal->cipher && openssl_enter()) {
        openssl.EVP_CIPHER_CTX_free(seal->cipher);
        openssl_leave();
    }
    seal->cipher = NULL;
}
