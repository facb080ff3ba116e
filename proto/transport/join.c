#include "proto/transport/join.h"

#include <sodium.h>
#include <string.h>
#include <sys/stat.h>

#include "common/file.h"
#include "common/json.h"
#include "common/log.h"

drover_status join_write(const char *path, const join_file *join, drover_error *err) {
    char address[ADDRESS_TEXT_BYTES];
    char server_key[KEY_TEXT_BYTES];
    char secret_key[KEY_TEXT_BYTES];
    address_format(&join->address, address);
    key_to_text(&join->server_key, server_key);
    key_to_text(&join->keys.secret_key, secret_key);
    json_t *object =
        json_pack("{s:i, s:s, s:s, s:s, s:s}", "format", JOIN_FORMAT, "role", key_role_name(join->role),
                  "address", address, "server_key", server_key, "secret_key", secret_key);
    buffer text = {0};
    json_write(&text, object, 2);
    buffer_append_byte(&text, '\n');
    drover_status status =
        text.failed ? error_memory(err) : file_write(path, text.data, text.size, 0600, err);
    json_decref(object);
    buffer_free(&text);
    return status;
}

static drover_status read_key(const json_t *object, const char *name, curve_key *key, drover_error *err) {
    if (!key_from_text(json_get_text(object, name, ""), key))
        return error_input(err, "'%s' must be 64 hexadecimal digits", name);
    return DROVER_OK;
}

static drover_status read_fields(const json_t *object, join_file *join, drover_error *err) {
    json_int_t format = json_get_integer(object, "format", 0);
    if (format == 0)
        return error_input(err, "not a join file; a coordinator writes them in its state folder");
    if (format != JOIN_FORMAT)
        return error_input(err, "a join file of format %lld, but this drover reads format %d",
                           (long long)format, JOIN_FORMAT);

    const char *role = json_get_text(object, "role", "");
    join->role = strcmp(role, "worker") == 0   ? KEY_ROLE_WORKER
                 : strcmp(role, "client") == 0 ? KEY_ROLE_CLIENT
                                               : KEY_ROLE_NONE;
    if (join->role == KEY_ROLE_NONE)
        return error_input(err, "'role' must be \"worker\" or \"client\"");
    if (address_parse(json_get_text(object, "address", ""), &join->address, err) != DROVER_OK)
        return error_wrap(err, "address");
    if (join->address.port == 0)
        return error_input(err, "address: port 0 cannot be dialled");

    curve_key secret_key;
    TRY(read_key(object, "server_key", &join->server_key, err));
    TRY(read_key(object, "secret_key", &secret_key, err));
    drover_status status = key_pair_from_secret(&secret_key, &join->keys, err);
    sodium_memzero(&secret_key, sizeof secret_key);
    return status;
}

static drover_status read_join(const char *path, join_file *join, drover_error *err) {
    TRY(path_format(join->path, err, "%s", path));
    buffer text = {0};
    drover_status status = file_read(path, JOIN_MAX_BYTES, &text, err);
    /* A parser's message may quote the text near a fault, which here may be the secret key. */
    json_t *object = status == DROVER_OK ? json_try_parse(buffer_text(&text), text.size) : NULL;
    if (status == DROVER_OK && read_fields(object, join, err) != DROVER_OK)
        status = error_wrap(err, "%s", path);
    json_decref(object);
    buffer_free(&text);
    return status;
}

drover_status join_read(const char *path, join_file *join, drover_error *err) {
    TRY(read_join(path, join, err));
    struct stat info;
    if (stat(path, &info) == 0 && S_ISREG(info.st_mode) && (info.st_mode & 077))
        log_warning("%s holds a secret key, but other users may read it; run chmod 600 on it", path);
    return DROVER_OK;
}

bool join_renew(join_file *join) {
    join_file found;
    drover_error ignored;
    struct stat info;
    /* A pipe cannot be read twice. */
    if (stat(join->path, &info) != 0 || !S_ISREG(info.st_mode) ||
        read_join(join->path, &found, &ignored) != DROVER_OK || found.role != join->role ||
        (key_equal(&found.keys.public_key, &join->keys.public_key) &&
         key_equal(&found.server_key, &join->server_key) && found.address.port == join->address.port &&
         strcmp(found.address.host, join->address.host) == 0))
        return false;
    *join = found;
    return true;
}
