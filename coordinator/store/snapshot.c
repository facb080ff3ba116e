#include "coordinator/store/snapshot.h"

#include <stdlib.h>

#include "common/file.h"
#include "coordinator/store/sql.h"

#define PAGES_PER_STEP 1024

struct store_snapshot {
    sqlite3 *db;
    sqlite3_backup *backup;
};

static drover_status failure(int code, drover_error *err) {
    return error_set(err, DROVER_ERROR_IO, "cannot copy the database: %s", sqlite3_errstr(code));
}

drover_status snapshot_open(state_store *store, const char *path, store_snapshot **opened,
                            drover_error *err) {
    TRY(file_write(path, "", 0, 0600, err));
    store_snapshot *snapshot = *opened = calloc(1, sizeof *snapshot);
    if (!snapshot)
        return error_memory(err);
    /* It is of no use until snapshot_seal has rewritten it, so it needs no journal and no flush. */
    if (sqlite3_open_v2(path, &snapshot->db, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK &&
        sqlite3_exec(snapshot->db, "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF", NULL, NULL, NULL) ==
            SQLITE_OK &&
        (snapshot->backup = sqlite3_backup_init(snapshot->db, "main", store->db, "main")))
        return DROVER_OK;
    drover_status status = failure(sqlite3_errcode(snapshot->db), err);
    snapshot_close(snapshot);
    *opened = NULL;
    return status;
}

drover_status snapshot_step(store_snapshot *snapshot, bool *done, drover_error *err) {
    int code = sqlite3_backup_step(snapshot->backup, PAGES_PER_STEP);
    *done = code == SQLITE_DONE;
    return *done || code == SQLITE_OK || code == SQLITE_BUSY ? DROVER_OK : failure(code, err);
}

void snapshot_close(store_snapshot *snapshot) {
    if (!snapshot)
        return;
    sqlite3_backup_finish(snapshot->backup);
    sqlite3_close(snapshot->db);
    free(snapshot);
}

drover_status snapshot_seal(const char *path, buffer *hashes, drover_error *err) {
    state_store *copy;
    TRY(store_open(path, &copy, err));
    /* A deleted row's bytes stay in their page until the file is rebuilt. */
    sql_script(copy, "PRAGMA journal_mode = DELETE; DELETE FROM keys; VACUUM");
    arena memory = {0};
    size_t count;
    const hash256 *used = store_read_used_blobs(copy, &memory, &count);
    if (count > 0)
        buffer_append(hashes, used, count * sizeof *used);
    arena_free(&memory);
    drover_status status = store_status(copy, err);
    store_close(copy);
    return status == DROVER_OK ? buffer_status(hashes, err) : status;
}

static drover_status copy_keys(const store_key *keys, size_t count, const char *path,
                               const curve_key *server_key, drover_error *err) {
    bool ours = false;
    for (size_t i = 0; i < count; i++) {
        key_pair pair;
        TRY(key_pair_from_secret(&keys[i].secret, &pair, err));
        ours |= keys[i].role == KEY_ROLE_NONE && key_equal(&pair.public_key, server_key);
    }
    if (!ours)
        return error_input(err, "the state folder of that name is another coordinator's");
    state_store *copy;
    TRY(store_open(path, &copy, err));
    while (count-- > 0) {
        sql_write(copy, SQL("INSERT INTO keys (role, secret, expires_ms) VALUES (?, ?, nullif(?, 0))",
                            sql_signed(keys[count].role),
                            sql_bytes((store_bytes){keys[count].secret.bytes, KEY_BYTES}),
                            sql_signed(keys[count].expires_ms)));
    }
    drover_status status = store_commit(copy, err);
    store_close(copy);
    return status;
}

drover_status snapshot_add_keys(const char *path, const char *source, const curve_key *server_key,
                                drover_error *err) {
    state_store *original;
    TRY(store_open_as(source, STORE_READ_ONLY, &original, err));
    arena memory = {0};
    size_t count;
    const store_key *keys = store_read_keys(original, 1, &memory, &count);
    drover_status status = store_status(original, err);
    store_close(original);
    if (status == DROVER_OK)
        status = copy_keys(keys, count, path, server_key, err);
    arena_free(&memory);
    return status;
}
