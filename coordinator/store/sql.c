#include "coordinator/store/sql.h"

#include <errno.h>
#include <string.h>

void sql_fail(state_store *store, int code) {
    if (store_failed(store))
        return;
    drover_error *err = &store->error;
    int primary = code & 0xff;
    int cause = primary == SQLITE_IOERR || primary == SQLITE_CANTOPEN ? sqlite3_system_errno(store->db) : 0;
    if (primary == SQLITE_NOMEM || code == SQLITE_IOERR_NOMEM) {
        (void)error_memory(err);
    } else if (primary == SQLITE_FULL || cause == ENOSPC || cause == EDQUOT) {
        (void)error_set(
            err, DROVER_ERROR_IO,
            "cannot write %s: the disk is full. All that was committed is safe: free some space, as "
            "`drover gc --state` does, and start again",
            store->path);
    } else if (primary == SQLITE_CORRUPT || primary == SQLITE_NOTADB) {
        (void)error_input(err, "%s is damaged, or is not a state database", store->path);
    } else {
        (void)error_set(err, DROVER_ERROR_IO, "cannot use %s: %s", store->path,
                        cause ? strerror(cause) : sqlite3_errmsg(store->db));
    }
}

static int bind(sqlite3_stmt *prepared, int position, const sql_value *value) {
    switch (value->type) {
    case SQL_INTEGER: return sqlite3_bind_int64(prepared, position, value->integer);
    case SQL_TEXT: return sqlite3_bind_text(prepared, position, value->data, -1, SQLITE_STATIC);
    case SQL_BYTES: return sqlite3_bind_blob64(prepared, position, value->data, value->size, SQLITE_STATIC);
    default: return sqlite3_bind_null(prepared, position);
    }
}

static sqlite3_stmt *prepare(state_store *store, sql_statement statement) {
    if (store_failed(store))
        return NULL;
    int code = SQLITE_OK;
    sqlite3_stmt *prepared = id_map_get(&store->statements, (uintptr_t)statement.text);
    if (!prepared) {
        code = sqlite3_prepare_v3(store->db, statement.text, -1, SQLITE_PREPARE_PERSISTENT, &prepared, NULL);
        if (code == SQLITE_OK && !id_map_put(&store->statements, (uintptr_t)statement.text, prepared)) {
            sqlite3_finalize(prepared);
            code = SQLITE_NOMEM;
        }
    }
    for (size_t i = 0; code == SQLITE_OK && i < statement.count; i++)
        code = bind(prepared, (int)i + 1, &statement.values[i]);
    if (code != SQLITE_OK) {
        sql_fail(store, code);
        return NULL;
    }
    return prepared;
}

/* Returns whether there is a row. */
static bool step(state_store *store, sqlite3_stmt *prepared) {
    int code = prepared ? sqlite3_step(prepared) : SQLITE_DONE;
    if (code != SQLITE_ROW && code != SQLITE_DONE)
        sql_fail(store, code);
    return code == SQLITE_ROW;
}

int64_t sql_read_integer(state_store *store, sql_statement statement) {
    sqlite3_stmt *prepared = prepare(store, statement);
    int64_t value = step(store, prepared) ? sqlite3_column_int64(prepared, 0) : 0;
    sqlite3_reset(prepared);
    return value;
}

void sql_write(state_store *store, sql_statement statement) {
    if (sqlite3_get_autocommit(store->db))
        sql_read_integer(store, (sql_statement){.text = "BEGIN IMMEDIATE"});
    sql_read_integer(store, statement);
}

void sql_script(state_store *store, const char *text) {
    int code = store_failed(store) ? SQLITE_OK : sqlite3_exec(store->db, text, NULL, NULL, NULL);
    if (code != SQLITE_OK)
        sql_fail(store, code);
}

void *sql_read(state_store *store, sql_statement statement, sql_row_reader *read, size_t item_size,
               arena *memory, size_t *count) {
    sqlite3_stmt *prepared = prepare(store, statement);
    buffer *rows = &store->rows;
    while (!store_failed(store) && step(store, prepared)) {
        sql_row row = {.statement = prepared, .memory = memory};
        void *item = buffer_push(rows, item_size);
        if (item)
            read(&row, item);
        if (!item || memory->failed || sqlite3_errcode(store->db) == SQLITE_NOMEM)
            sql_fail(store, SQLITE_NOMEM);
        else if (row.damaged)
            sql_fail(store, SQLITE_CORRUPT);
    }
    sqlite3_reset(prepared);
    void *items = NULL;
    if (!store_failed(store) && rows->size > 0 && !(items = arena_copy(memory, rows->data, rows->size)))
        sql_fail(store, SQLITE_NOMEM);
    if (count)
        *count = items ? rows->size / item_size : 0;
    const size_t most_kept = 65536;
    if (rows->failed || rows->capacity > most_kept)
        buffer_free(rows);
    else if (rows->size > 0)
        buffer_resize(rows, 0);
    return items;
}

static void read_bytes(sql_row *row, void *item) {
    *(store_bytes *)item = row_bytes(row);
}

store_bytes sql_read_bytes(state_store *store, sql_statement statement, arena *memory) {
    const store_bytes *bytes = sql_read(store, statement, read_bytes, sizeof *bytes, memory, NULL);
    return bytes ? *bytes : (store_bytes){0};
}

int64_t row_signed(sql_row *row) {
    return sqlite3_column_int64(row->statement, row->column++);
}

uint64_t row_unsigned(sql_row *row) {
    return (uint64_t)row_signed(row);
}

uint32_t row_bounded(sql_row *row, uint32_t most) {
    uint64_t value = row_unsigned(row);
    row->damaged |= value > most;
    return (uint32_t)value;
}

store_bytes row_bytes(sql_row *row) {
    int column = row->column++;
    if (sqlite3_column_type(row->statement, column) == SQLITE_NULL)
        return (store_bytes){0};
    const void *data = sqlite3_column_blob(row->statement, column);
    size_t size = data ? (size_t)sqlite3_column_bytes(row->statement, column) : 0;
    return (store_bytes){arena_copy(row->memory, data ? data : "", size), size};
}

const char *row_text(sql_row *row) {
    store_bytes bytes = row_bytes(row);
    return bytes.data ? (const char *)bytes.data : "";
}

void row_fixed(sql_row *row, uint8_t *out, size_t size) {
    int column = row->column++;
    const void *data = sqlite3_column_blob(row->statement, column);
    if (data && (size_t)sqlite3_column_bytes(row->statement, column) == size)
        memcpy(out, data, size);
    else
        row->damaged = true;
}
