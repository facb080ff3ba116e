#include "coordinator/server/keyring.h"

#include "common/log.h"
#include "coordinator/server/service_state.h"

static drover_status replace_key(state_store *store, key_role role, int64_t expires_ms, drover_error *err) {
    key_pair pair;
    TRY(key_pair_generate(&pair, err));
    store_replace_key(store, role, &pair.secret_key, expires_ms);
    return DROVER_OK;
}

static drover_status fill(keyring *ring, const store_key *keys, size_t count, drover_error *err) {
    *ring = (keyring){.stale_unix_ms = INT64_MAX};
    for (size_t i = 0; i < count && ring->grant_count < TRANSPORT_MAX_GRANTS; i++) {
        key_pair pair;
        TRY(key_pair_from_secret(&keys[i].secret, &pair, err));
        if (keys[i].expires_ms == 0)
            ring->pairs[keys[i].role] = pair;
        else if (keys[i].expires_ms < ring->stale_unix_ms)
            ring->stale_unix_ms = keys[i].expires_ms;
        if (keys[i].role != KEY_ROLE_NONE)
            ring->grants[ring->grant_count++] = (transport_grant){pair.public_key, keys[i].role};
    }
    return DROVER_OK;
}

drover_status keyring_read(state_store *store, int64_t unix_ms, keyring *ring, drover_error *err) {
    arena memory = {0};
    size_t count;
    const store_key *keys = store_read_keys(store, unix_ms, &memory, &count);
    drover_status status = DROVER_OK;
    if (!keys) {
        for (int role = KEY_ROLE_NONE; status == DROVER_OK && role <= KEY_ROLE_CLIENT; role++)
            status = replace_key(store, (key_role)role, unix_ms, err);
        keys = store_read_keys(store, unix_ms, &memory, &count);
    }
    if (status == DROVER_OK && (status = store_commit(store, err)) == DROVER_OK)
        status = fill(ring, keys, count, err);
    arena_free(&memory);
    return status;
}

drover_status keyring_join_path(const char *state_dir, key_role role, char path[PATH_MAX],
                                drover_error *err) {
    return path_format(path, err, "%s/%s.join", state_dir, key_role_name(role));
}

drover_status keyring_write_join_files(const keyring *ring, const char *state_dir, const net_address *address,
                                       drover_error *err) {
    for (int role = KEY_ROLE_WORKER; role <= KEY_ROLE_CLIENT; role++) {
        char path[PATH_MAX];
        TRY(keyring_join_path(state_dir, (key_role)role, path, err));
        join_file join = {.role = (key_role)role,
                          .address = *address,
                          .server_key = ring->pairs[KEY_ROLE_NONE].public_key,
                          .keys = ring->pairs[role]};
        TRY(join_write(path, &join, err));
    }
    return DROVER_OK;
}

void on_rotate(service *self, const return_address *from, const Drover__Envelope *message) {
    const Drover__RotateRequest *request = message->rotate;
    if (!request->token || (!request->workers && !request->clients)) {
        service_refuse(self, from, DROVER__REFUSAL__CODE__INPUT, "a rotation needs a token and a role");
        return;
    }
    bool repeated = (uint64_t)store_read_setting(self->store, "rotation") == request->token;
    /* Without grace the old key is dead in every past, so that a clock set back cannot revive it. */
    int64_t expires_ms = request->grace_s ? self->time.unix_ms + (int64_t)request->grace_s * 1000 : 1;
    char paths[2][PATH_MAX];
    char *listed[] = {paths[0], paths[1]};
    Drover__RotateReply reply = DROVER__ROTATE_REPLY__INIT;
    reply.join_files = listed;
    for (int role = KEY_ROLE_WORKER; role <= KEY_ROLE_CLIENT; role++) {
        if (!(role == KEY_ROLE_WORKER ? request->workers : request->clients))
            continue;
        drover_error err;
        if (keyring_join_path(self->options.state_dir, (key_role)role, paths[reply.n_join_files++], &err) !=
                DROVER_OK ||
            (!repeated && replace_key(self->store, (key_role)role, expires_ms, &err) != DROVER_OK)) {
            store_fail(self->store, &err);
            return;
        }
    }
    if (!repeated) {
        log_info("keys were rotated");
        store_write_setting(self->store, "rotation", (int64_t)request->token);
        self->keys_changed = true;
    }
    service_send(self, from, ENVELOPE(ROTATE_REPLY, rotate_reply, &reply));
}
