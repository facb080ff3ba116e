#include "coordinator/store/history.h"

#include "coordinator/store/sql.h"

void store_write_history(state_store *store, uint64_t run, const char *name, store_bytes record) {
    sql_write(store, SQL("REPLACE INTO history (run, name, record) VALUES (?, ?, ?)", sql_unsigned(run),
                         sql_text(name), sql_bytes(record)));
}

bool store_has_history(state_store *store, uint64_t run) {
    return sql_read_integer(store, SQL("SELECT 1 FROM history WHERE run = ?", sql_unsigned(run))) != 0;
}

typedef struct {
    uint64_t run;
    store_bytes record;
} history_row;

static void read_record(sql_row *row, void *item) {
    history_row *found = item;
    found->run = row_unsigned(row);
    found->record = row_bytes(row);
}

store_bytes store_read_history(state_store *store, const char *name, uint64_t *run, arena *memory) {
    const history_row *found =
        sql_read(store,
                 SQL("SELECT run, record FROM history WHERE name = ? AND run < ? ORDER BY run DESC LIMIT 1",
                     sql_text(name), sql_unsigned(*run)),
                 read_record, sizeof *found, memory, NULL);
    *run = found ? found->run : 0;
    return found ? found->record : (store_bytes){0};
}

static void read_name(sql_row *row, void *item) {
    *(const char **)item = row_text(row);
}

const char **store_read_history_names(state_store *store, uint32_t most, arena *memory, size_t *count) {
    return (const char **)sql_read(
        store, SQL("SELECT name FROM history GROUP BY name ORDER BY max(run) DESC LIMIT ?", sql_signed(most)),
        read_name, sizeof(char *), memory, count);
}
