#include "proto/transport/keys.h"

#include <sodium.h>
#include <string.h>

static drover_status start_sodium(drover_error *err) {
    if (sodium_init() < 0)
        return error_set(err, DROVER_ERROR_FAILED, "cannot start libsodium");
    return DROVER_OK;
}

drover_status key_pair_generate(key_pair *pair, drover_error *err) {
    TRY(start_sodium(err));
    if (crypto_box_keypair(pair->public_key.bytes, pair->secret_key.bytes) != 0)
        return error_set(err, DROVER_ERROR_FAILED, "cannot generate a key");
    return DROVER_OK;
}

drover_status key_pair_from_secret(const curve_key *secret_key, key_pair *pair, drover_error *err) {
    TRY(start_sodium(err));
    pair->secret_key = *secret_key;
    if (crypto_scalarmult_base(pair->public_key.bytes, pair->secret_key.bytes) != 0)
        return error_set(err, DROVER_ERROR_INPUT, "the secret key is not a Curve25519 key");
    return DROVER_OK;
}

bool key_equal(const curve_key *a, const curve_key *b) {
    return sodium_memcmp(a->bytes, b->bytes, KEY_BYTES) == 0;
}

void key_to_text(const curve_key *key, char text[KEY_TEXT_BYTES]) {
    sodium_bin2hex(text, KEY_TEXT_BYTES, key->bytes, KEY_BYTES);
}

bool key_from_text(const char *text, curve_key *key) {
    size_t length = strlen(text);
    return length == KEY_TEXT_BYTES - 1 &&
           sodium_hex2bin(key->bytes, KEY_BYTES, text, length, NULL, NULL, NULL) == 0;
}

const char *key_role_name(key_role role) {
    switch (role) {
    case KEY_ROLE_WORKER: return "worker";
    case KEY_ROLE_CLIENT: return "client";
    default: return "none";
    }
}
