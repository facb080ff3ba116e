/* Opening, migrating and committing; settings and keys. */
#include "coordinator/store/sql.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "assets/schema_1.sql.h"
#include "assets/schema_2.sql.h"
#include "common/file.h"

#define APPLICATION_ID 0x44727672 /* "Drvr" */

/* Entry N takes a database from version N to N + 1. */
static const char *const migrations[STORE_VERSION] = {asset_schema_1_sql, asset_schema_2_sql};

bool store_is_network_file_system(uint32_t type) {
    static const uint32_t types[] = {
        0x6969,     /* NFS */
        0x517b,     /* SMB */
        0xff534d42, /* CIFS */
        0xfe534d42, /* SMB2 */
        0x0bd00bd0, /* Lustre */
        0x47504653, /* GPFS */
        0x19830326, /* BeeGFS */
        0xaad7aaea, /* PanFS */
        0x00c36400, /* Ceph */
        0x5346414f, /* OpenAFS */
        0x6b414653, /* kAFS */
        0x01021997, /* 9P */
        0x65735546, /* FUSE, which may be anything */
    };
    for (size_t i = 0; i < ARRAY_COUNT(types); i++)
        if (types[i] == type)
            return true;
    return false;
}

/* The file holds secret keys, and SQLite gives its journals the file's mode. */
static drover_status create_privately(const char *path, bool *on_network, drover_error *err) {
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_errno(err, "cannot open %s", path);
    struct statfs info;
    *on_network = fstatfs(fd, &info) != 0 || store_is_network_file_system((uint32_t)info.f_type);
    close(fd);
    return DROVER_OK;
}

static int64_t read_version(state_store *store) {
    int64_t version = sql_read_integer(store, (sql_statement){.text = "PRAGMA user_version"});
    int64_t application = sql_read_integer(store, (sql_statement){.text = "PRAGMA application_id"});
    if (store_failed(store))
        return 0;
    if (version > STORE_VERSION) {
        (void)error_input(&store->error,
                          "%s was written by a newer Drover (state version %lld; this one reads up to %d)",
                          store->path, (long long)version, STORE_VERSION);
    } else if (version < 0 ||
               (application != APPLICATION_ID &&
                sql_read_integer(store, (sql_statement){.text = "PRAGMA schema_version"}) != 0)) {
        sql_fail(store, SQLITE_NOTADB);
    }
    return version;
}

/* All in one transaction, which is left open. */
static void migrate(state_store *store, int64_t version) {
    if (version >= STORE_VERSION)
        return;
    char stamp[96];
    snprintf(stamp, sizeof stamp, "PRAGMA application_id = %d; PRAGMA user_version = %d", APPLICATION_ID,
             STORE_VERSION);
    sql_script(store, "BEGIN IMMEDIATE");
    for (; !store_failed(store) && version < STORE_VERSION; version++)
        sql_script(store, migrations[version]);
    sql_script(store, stamp);
}

static drover_status connect_to(state_store *store, store_mode mode, drover_error *err) {
    bool on_network = false;
    char journal[PATH_MAX];
    TRY(path_format(journal, err, "%s-wal", store->path));
    bool had_journal = file_exists(journal);
    /* Before SQLite sees it, which would delete the journal beside an empty file. */
    struct stat info;
    if (mode != STORE_CREATE && (stat(store->path, &info) == 0 ? info.st_size == 0 : errno == ENOENT))
        return error_set(err, DROVER_ERROR_FAILED, "%s is %s", store->path,
                         file_exists(store->path) ? "empty" : "missing");
    if (mode != STORE_READ_ONLY && strcmp(store->path, STORE_IN_MEMORY) != 0)
        TRY(create_privately(store->path, &on_network, err));
    int flags = mode == STORE_READ_ONLY ? SQLITE_OPEN_READONLY : SQLITE_OPEN_READWRITE;
    int code =
        sqlite3_open_v2(store->path, &store->db, flags | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_EXRESCODE, NULL);
    if (code != SQLITE_OK) {
        sql_fail(store, code);
        return store_status(store, err);
    }
    /* Someone may be looking in with the sqlite3 shell. */
    sqlite3_busy_timeout(store->db, 5000);
    /* A sole user keeps the log's index in memory, where others need a file for it. */
    if (mode == STORE_OFFLINE)
        sql_script(store, "PRAGMA locking_mode = EXCLUSIVE; PRAGMA cache_spill = OFF");
    int64_t version = read_version(store);
    if (!store_failed(store) && version == 0 && mode != STORE_CREATE)
        (void)error_set(&store->error, DROVER_ERROR_FAILED, "%s is empty", store->path);
    if (store_failed(store) && had_journal)
        sqlite3_db_config(store->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    if (mode == STORE_READ_ONLY)
        return store_status(store, err);
    /* WAL needs memory that all readers share, which a network file system cannot give. */
    if (mode != STORE_OFFLINE)
        sql_script(store, on_network ? "PRAGMA journal_mode = TRUNCATE" : "PRAGMA journal_mode = WAL");
    sql_script(store, "PRAGMA synchronous = FULL; PRAGMA cache_size = -8192; PRAGMA temp_store = MEMORY;"
                      "PRAGMA journal_size_limit = 16777216");
    migrate(store, version);
    return mode == STORE_OFFLINE ? store_status(store, err) : store_commit(store, err);
}

/* SQLite counts its memory under a mutex unless it is told not to, before its first use. */
__attribute__((constructor)) static void configure_sqlite(void) {
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
}

drover_status store_open(const char *path, state_store **store, drover_error *err) {
    return store_open_as(path, STORE_CREATE, store, err);
}

drover_status store_open_as(const char *path, store_mode mode, state_store **store, drover_error *err) {
    state_store *opened = calloc(1, sizeof *opened);
    if (!opened)
        return error_memory(err);
    opened->path = strdup(path);
    drover_status status = opened->path ? connect_to(opened, mode, err) : error_memory(err);
    if (status != DROVER_OK) {
        store_close(opened);
        return status;
    }
    *store = opened;
    return DROVER_OK;
}

void store_close(state_store *store) {
    if (!store)
        return;
    for (size_t i = 0; i < store->statements.count; i++)
        sqlite3_finalize(store->statements.entries[i].value);
    sqlite3_close(store->db);
    id_map_free(&store->statements);
    buffer_free(&store->rows);
    free(store->path);
    free(store);
}

bool store_failed(const state_store *store) {
    return store->error.status != DROVER_OK;
}

drover_status store_status(const state_store *store, drover_error *err) {
    if (!store_failed(store))
        return DROVER_OK;
    *err = store->error;
    return error_status(err);
}

void store_fail(state_store *store, const drover_error *cause) {
    if (!store_failed(store)) {
        store->error = *cause;
        store->error.status = error_status(cause);
    }
}

static void undo(state_store *store) {
    if (!sqlite3_get_autocommit(store->db))
        sqlite3_exec(store->db, "ROLLBACK", NULL, NULL, NULL);
}

drover_status store_commit(state_store *store, drover_error *err) {
    if (!sqlite3_get_autocommit(store->db))
        sql_read_integer(store, (sql_statement){.text = "COMMIT"});
    undo(store);
    return store_status(store, err);
}

void store_rollback(state_store *store) {
    undo(store);
    store->error.status = DROVER_OK;
}

void store_begin_trial(state_store *store) {
    sql_write(store, (sql_statement){.text = "SAVEPOINT trial"});
}

void store_end_trial(state_store *store) {
    sql_script(store, "ROLLBACK TO trial; RELEASE trial");
}

int64_t store_read_setting(state_store *store, const char *name) {
    return sql_read_integer(store, SQL("SELECT value FROM settings WHERE name = ?", sql_text(name)));
}

void store_write_setting(state_store *store, const char *name, int64_t value) {
    sql_write(store, SQL("REPLACE INTO settings VALUES (?, ?)", sql_text(name), sql_signed(value)));
}

static void read_key(sql_row *row, void *item) {
    store_key *key = item;
    key->role = (key_role)row_bounded(row, KEY_ROLE_CLIENT);
    row_fixed(row, key->secret.bytes, KEY_BYTES);
    key->expires_ms = row_signed(row);
}

store_key *store_read_keys(state_store *store, int64_t unix_ms, arena *memory, size_t *count) {
    return sql_read(store,
                    SQL("SELECT role, secret, expires_ms FROM keys WHERE expires_ms IS NULL OR expires_ms > ?"
                        " ORDER BY expires_ms IS NOT NULL, id DESC",
                        sql_signed(unix_ms)),
                    read_key, sizeof(store_key), memory, count);
}

void store_replace_key(state_store *store, key_role role, const curve_key *secret, int64_t expires_ms) {
    sql_write(store, SQL("UPDATE keys SET expires_ms = min(coalesce(expires_ms, ?2), ?2) WHERE role = ?1",
                         sql_signed(role), sql_signed(expires_ms)));
    sql_write(store, SQL("INSERT INTO keys (role, secret) VALUES (?, ?)", sql_signed(role),
                         sql_bytes((store_bytes){secret->bytes, KEY_BYTES})));
}

void store_write_drain(state_store *store, uint64_t session, bool draining) {
    sql_write(store, SQL(draining ? "REPLACE INTO drains VALUES (?)" : "DELETE FROM drains WHERE session = ?",
                         sql_unsigned(session)));
}

bool store_is_draining(state_store *store, uint64_t session) {
    return sql_read_integer(store, SQL("SELECT 1 FROM drains WHERE session = ?", sql_unsigned(session)));
}
