/* Runs, their logs, and their uses of blobs. */
#include "coordinator/store/sql.h"

#define SELECT_RUNS                                                                                          \
    "SELECT id, token, digest, name, job_count, submitted_ms, state, error, ended_ms,"                       \
    " counts, owner, priority, origin FROM runs "

void store_add_run(state_store *store, store_run *run, store_bytes submission) {
    sql_write(store,
              SQL("INSERT INTO runs (token, digest, name, job_count, submitted_ms, owner, priority, origin)"
                  " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                  sql_unsigned(run->token), sql_hash(&run->digest), sql_text(run->name),
                  sql_signed(run->job_count), sql_signed(run->submitted_ms), sql_text(run->owner),
                  sql_signed(run->priority), sql_signed(run->origin)));
    run->id = (uint64_t)sqlite3_last_insert_rowid(store->db);
    sql_write(store, SQL("INSERT INTO run_contents (run, submission) VALUES (?, ?)", sql_unsigned(run->id),
                         sql_bytes(submission)));
}

void store_update_run(state_store *store, const store_run *run) {
    sql_write(
        store,
        SQL("UPDATE runs SET state = ?, error = ?, ended_ms = ?, counts = ?, job_count = ? WHERE id = ?",
            sql_signed(run->state), sql_text(run->error), sql_signed(run->ended_ms), sql_bytes(run->counts),
            sql_unsigned(run->job_count), sql_unsigned(run->id)));
}

void store_write_outputs(state_store *store, uint64_t run, store_bytes outputs) {
    sql_write(store, SQL("UPDATE run_contents SET outputs = ? WHERE run = ?", sql_bytes(outputs),
                         sql_unsigned(run)));
}

void store_forget_run(state_store *store, uint64_t run) {
    sql_value id = sql_unsigned(run);
    sql_value first = sql_job((store_job_id){run, 0});
    sql_value last = sql_job((store_job_id){run, STORE_WHOLE_RUN});
    sql_write(store, SQL("DELETE FROM runs WHERE id = ?", id));
    sql_write(store, SQL("DELETE FROM run_contents WHERE run = ?", id));
    sql_write(store, SQL("DELETE FROM attempts WHERE run = ?", id));
    sql_write(store, SQL("DELETE FROM log WHERE run = ?", id));
    sql_write(store, SQL("DELETE FROM jobs WHERE id BETWEEN ? AND ?", first, last));
    sql_write(store, SQL("DELETE FROM checkpoints WHERE job BETWEEN ? AND ?", first, last));
    sql_write(store, SQL("DELETE FROM blob_uses WHERE owner BETWEEN ? AND ?", first, last));
}

static void read_run(sql_row *row, void *item) {
    store_run *run = item;
    run->id = row_unsigned(row);
    run->token = row_unsigned(row);
    row_fixed(row, run->digest.bytes, HASH_BYTES);
    run->name = row_text(row);
    run->job_count = row_bounded(row, STORE_WHOLE_RUN - 1);
    run->submitted_ms = row_signed(row);
    run->state = (store_run_state)row_bounded(row, STORE_RUN_CANCELLED);
    run->error = row_text(row);
    run->ended_ms = row_signed(row);
    run->counts = row_bytes(row);
    run->owner = row_text(row);
    run->priority = (int32_t)row_signed(row);
    run->origin = (store_origin)row_bounded(row, STORE_FROM_SUBMIT);
}

store_run *store_read_run(state_store *store, uint64_t run, arena *memory) {
    return sql_read(store, SQL(SELECT_RUNS "WHERE id = ?", sql_unsigned(run)), read_run, sizeof(store_run),
                    memory, NULL);
}

uint64_t store_find_token(state_store *store, uint64_t token) {
    return (uint64_t)sql_read_integer(store, SQL("SELECT id FROM runs WHERE token = ?", sql_unsigned(token)));
}

store_run *store_read_runs(state_store *store, uint32_t ended, arena *memory, size_t *count) {
    return sql_read(
        store,
        SQL(SELECT_RUNS
            "WHERE state < ?1"
            " OR id IN (SELECT id FROM runs WHERE state >= ?1 ORDER BY ended_ms DESC, id DESC LIMIT ?2)"
            " ORDER BY id",
            sql_signed(STORE_RUN_SUCCEEDED), sql_signed(ended)),
        read_run, sizeof(store_run), memory, count);
}

store_bytes store_read_submission(state_store *store, uint64_t run, arena *memory) {
    return sql_read_bytes(store, SQL("SELECT submission FROM run_contents WHERE run = ?", sql_unsigned(run)),
                          memory);
}

store_bytes store_read_outputs(state_store *store, uint64_t run, arena *memory) {
    return sql_read_bytes(store, SQL("SELECT outputs FROM run_contents WHERE run = ?", sql_unsigned(run)),
                          memory);
}

void store_use_blob(state_store *store, store_job_id owner, const hash256 *blob) {
    sql_write(store, SQL("INSERT OR IGNORE INTO blob_uses VALUES (?, ?)", sql_job(owner), sql_hash(blob)));
}

static void read_hash(sql_row *row, void *item) {
    row_fixed(row, ((hash256 *)item)->bytes, HASH_BYTES);
}

hash256 *store_release_blobs(state_store *store, store_job_id owner, arena *memory, size_t *count) {
    sql_value first = sql_job((store_job_id){owner.run, owner.index == STORE_WHOLE_RUN ? 0 : owner.index});
    sql_value last = sql_job(owner);
    hash256 *blobs =
        sql_read(store, SQL("SELECT DISTINCT hash FROM blob_uses WHERE owner BETWEEN ? AND ?", first, last),
                 read_hash, sizeof *blobs, memory, count);
    sql_write(store, SQL("DELETE FROM blob_uses WHERE owner BETWEEN ? AND ?", first, last));
    return blobs;
}

hash256 *store_read_used_blobs(state_store *store, arena *memory, size_t *count) {
    return sql_read(store, (sql_statement){.text = "SELECT DISTINCT hash FROM blob_uses"}, read_hash,
                    sizeof(hash256), memory, count);
}

bool store_blob_is_used(state_store *store, const hash256 *blob) {
    return sql_read_integer(store, SQL("SELECT 1 FROM blob_uses WHERE hash = ? LIMIT 1", sql_hash(blob))) ||
           store_failed(store);
}

void store_add_log(state_store *store, store_job_id job, const store_log_entry *entry) {
    sql_write(store, SQL("INSERT INTO log (run, at_ms, job, worker, text)"
                         " VALUES (?, ?, (SELECT name FROM jobs WHERE id = ?), ?, ?)",
                         sql_unsigned(job.run), sql_signed(entry->at_ms), sql_job(job),
                         sql_text(entry->worker), sql_text(entry->text)));
}

static void read_log_entry(sql_row *row, void *item) {
    store_log_entry *entry = item;
    entry->sequence = row_unsigned(row);
    entry->at_ms = row_signed(row);
    entry->job = row_text(row);
    entry->worker = row_text(row);
    entry->text = row_text(row);
}

store_log_entry *store_read_log(state_store *store, uint64_t run, uint64_t after, uint32_t most,
                                arena *memory, size_t *count) {
    return sql_read(
        store,
        SQL("SELECT id, at_ms, job, worker, text FROM log WHERE run = ? AND id > ? ORDER BY id LIMIT ?",
            sql_unsigned(run), sql_unsigned(after), sql_signed(most)),
        read_log_entry, sizeof(store_log_entry), memory, count);
}
