/* Statements, for the store's own files. Each is prepared once, and is known by the address of its text. */
#ifndef DROVER_COORDINATOR_STORE_SQL_H
#define DROVER_COORDINATOR_STORE_SQL_H

#include <sqlite3.h>

#include "common/buffer.h"
#include "coordinator/core/id_map.h"
#include "coordinator/store/store.h"

struct state_store {
    sqlite3 *db;
    char *path;
    id_map statements;
    buffer rows; /* scratch for sql_read */
    drover_error error;
};

typedef struct {
    enum { SQL_NULL, SQL_INTEGER, SQL_TEXT, SQL_BYTES } type;
    int64_t integer;
    const void *data;
    size_t size;
} sql_value;

typedef struct {
    const char *text;
    const sql_value *values;
    size_t count;
} sql_statement;

#define SQL(text, ...)                                                                                       \
    ((sql_statement){(text), (const sql_value[]){__VA_ARGS__},                                               \
                     sizeof((const sql_value[]){__VA_ARGS__}) / sizeof(sql_value)})

static inline sql_value sql_signed(int64_t value) {
    return (sql_value){.type = SQL_INTEGER, .integer = value};
}

/* The upper half of the range is stored as negative numbers, and reads back as it was. */
static inline sql_value sql_unsigned(uint64_t value) {
    return sql_signed((int64_t)value);
}

static inline sql_value sql_text(const char *text) {
    return (sql_value){.type = text ? SQL_TEXT : SQL_NULL, .data = text};
}

static inline sql_value sql_bytes(store_bytes bytes) {
    return (sql_value){.type = bytes.data ? SQL_BYTES : SQL_NULL, .data = bytes.data, .size = bytes.size};
}

static inline sql_value sql_hash(const hash256 *hash) {
    return sql_bytes((store_bytes){hash ? hash->bytes : NULL, HASH_BYTES});
}

static inline sql_value sql_job(store_job_id job) {
    return sql_unsigned(job.run << 32 | job.index);
}

/* The columns of one row, taken in turn. */
typedef struct {
    sqlite3_stmt *statement;
    int column;
    arena *memory;
    bool damaged;
} sql_row;

int64_t row_signed(sql_row *row);
uint64_t row_unsigned(sql_row *row);
const char *row_text(sql_row *row);
store_bytes row_bytes(sql_row *row);
void row_fixed(sql_row *row, uint8_t *out, size_t size);

/* An integer that must lie in [0, most]. */
uint32_t row_bounded(sql_row *row, uint32_t most);

typedef void sql_row_reader(sql_row *row, void *item);

void sql_write(state_store *store, sql_statement statement);

/* Makes an array of all the rows, or returns NULL if there are none. `count` may be NULL. */
void *sql_read(state_store *store, sql_statement statement, sql_row_reader *read, size_t item_size,
               arena *memory, size_t *count);

/* The first column of the first row, or 0. */
int64_t sql_read_integer(state_store *store, sql_statement statement);
store_bytes sql_read_bytes(state_store *store, sql_statement statement, arena *memory);

/* Runs statements that take no values, outside the cache and without opening a transaction. */
void sql_script(state_store *store, const char *text);

/* Keeps SQLite's complaint as the store's error, unless it has one. */
void sql_fail(state_store *store, int code);

#endif
