/* CURVE keys, and the roles that a coordinator grants to them.
 *
 * Keys are plain values and may be copied. A secret key is never logged or sent. */
#ifndef DROVER_PROTO_TRANSPORT_KEYS_H
#define DROVER_PROTO_TRANSPORT_KEYS_H

#include <stdbool.h>
#include <stdint.h>

#include "common/error.h"

#define KEY_BYTES 32
#define KEY_TEXT_BYTES (2 * KEY_BYTES + 1)

typedef struct {
    uint8_t bytes[KEY_BYTES];
} curve_key;

typedef struct {
    curve_key public_key;
    curve_key secret_key;
} key_pair;

typedef enum {
    KEY_ROLE_NONE, /* not on the allow-list, or no longer */
    KEY_ROLE_WORKER,
    KEY_ROLE_CLIENT,
} key_role;

drover_status key_pair_generate(key_pair *pair, drover_error *err);

/* Completes a pair from its secret half, which is all that needs storing. */
drover_status key_pair_from_secret(const curve_key *secret_key, key_pair *pair, drover_error *err);

bool key_equal(const curve_key *a, const curve_key *b);

/* The text form is 64 hexadecimal digits. */
void key_to_text(const curve_key *key, char text[KEY_TEXT_BYTES]);
bool key_from_text(const char *text, curve_key *key);

/* "worker", "client" or "none". */
const char *key_role_name(key_role role);

#endif
