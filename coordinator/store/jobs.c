/* Jobs, their attempts and their checkpoints. The jobs that are marked reusable are the cache. */
#include "coordinator/store/sql.h"

#define SELECT_JOBS                                                                                          \
    "SELECT id, name, state, attempts, failures, losses, cached, worker, elapsed_us, error, progress,"       \
    " result, reusable, spec, rejections FROM jobs "
#define SELECT_ATTEMPTS(which)                                                                               \
    "SELECT id, run, job, session, worker, host, started_ms, ended_ms, ending, error, slot FROM attempts"    \
    " WHERE run = ? AND (" which ") ORDER BY started_ms, id"
#define SELECT_CHECKPOINTS "SELECT step, checkpoint, attempt FROM checkpoints "

void store_add_job(state_store *store, store_job_id job, const char *name, store_bytes spec) {
    sql_write(store, SQL("INSERT INTO jobs (id, name, spec) VALUES (?, ?, ?)", sql_job(job), sql_text(name),
                         sql_bytes(spec)));
}

void store_write_record(state_store *store, store_job_id job, core_job_record record) {
    sql_write(store, SQL("UPDATE jobs SET state = ?, attempts = ?, failures = ?, losses = ?, cached = ?,"
                         " rejections = ? WHERE id = ?",
                         sql_signed(record.state), sql_signed(record.attempts), sql_signed(record.failures),
                         sql_signed(record.losses), sql_signed(record.cached), sql_signed(record.rejections),
                         sql_job(job)));
}

void store_write_outcome(state_store *store, store_job_id job, const store_outcome *outcome) {
    sql_write(store, SQL("UPDATE jobs SET worker = ?, elapsed_us = ?, error = ?, progress = ?, result = ?,"
                         " reusable = ? WHERE id = ?",
                         sql_text(outcome->worker), sql_unsigned(outcome->elapsed_us),
                         sql_text(outcome->error), sql_bytes(outcome->progress), sql_bytes(outcome->result),
                         sql_signed(outcome->reusable), sql_job(job)));
}

void store_write_job_key(state_store *store, store_job_id job, const hash256 *key) {
    sql_write(store,
              SQL("UPDATE jobs SET key = ?2 WHERE id = ?1 AND key IS NOT ?2", sql_job(job), sql_hash(key)));
}

static void read_job_id(sql_row *row, void *item) {
    uint64_t id = row_unsigned(row);
    *(store_job_id *)item = (store_job_id){id >> 32, (uint32_t)id};
}

static void read_job(sql_row *row, void *item) {
    store_job *job = item;
    read_job_id(row, &job->id);
    job->name = row_text(row);
    job->record.state = (core_job_state)row_bounded(row, CORE_JOB_CANCELLED);
    job->record.attempts = row_bounded(row, UINT32_MAX);
    job->record.failures = (uint8_t)row_bounded(row, UINT8_MAX);
    job->record.losses = (uint8_t)row_bounded(row, UINT8_MAX);
    job->record.cached = row_bounded(row, 1);
    job->outcome.worker = row_text(row);
    job->outcome.elapsed_us = row_unsigned(row);
    job->outcome.error = row_text(row);
    job->outcome.progress = row_bytes(row);
    job->outcome.result = row_bytes(row);
    job->outcome.reusable = row_bounded(row, 1);
    job->spec = row_bytes(row);
    job->record.rejections = row_bounded(row, UINT32_MAX);
}

store_job *store_read_job(state_store *store, store_job_id job, arena *memory) {
    return sql_read(store, SQL(SELECT_JOBS "WHERE id = ?", sql_job(job)), read_job, sizeof(store_job), memory,
                    NULL);
}

store_bytes store_read_job_spec(state_store *store, store_job_id job, arena *memory) {
    return sql_read_bytes(store, SQL("SELECT spec FROM jobs WHERE id = ?", sql_job(job)), memory);
}

static void read_name(sql_row *row, void *item) {
    *(const char **)item = row_text(row);
}

char *store_read_job_name(state_store *store, store_job_id job, arena *memory) {
    char **name = (char **)sql_read(store, SQL("SELECT name FROM jobs WHERE id = ?", sql_job(job)), read_name,
                                    sizeof *name, memory, NULL);
    return name ? *name : "";
}

store_job *store_read_jobs(state_store *store, store_job_id first, uint32_t most, arena *memory,
                           size_t *count) {
    return sql_read(store,
                    SQL(SELECT_JOBS "WHERE id BETWEEN ? AND ? ORDER BY id LIMIT ?", sql_job(first),
                        sql_job((store_job_id){first.run, STORE_WHOLE_RUN}), sql_signed(most)),
                    read_job, sizeof(store_job), memory, count);
}

store_job *store_find_failure(state_store *store, uint64_t run, arena *memory) {
    return sql_read(store,
                    SQL(SELECT_JOBS "WHERE id BETWEEN ? AND ? AND state = ? ORDER BY id LIMIT 1",
                        sql_job((store_job_id){run, 0}), sql_job((store_job_id){run, STORE_WHOLE_RUN}),
                        sql_signed(CORE_JOB_FAILED)),
                    read_job, sizeof(store_job), memory, NULL);
}

store_job *store_find_result(state_store *store, const hash256 *key, arena *memory) {
    return sql_read(store,
                    SQL(SELECT_JOBS "WHERE key = ? AND reusable ORDER BY id DESC LIMIT 1", sql_hash(key)),
                    read_job, sizeof(store_job), memory, NULL);
}

store_job_id *store_find_twins(state_store *store, store_job_id job, arena *memory, size_t *count) {
    return sql_read(store,
                    SQL("SELECT id FROM jobs WHERE key = (SELECT key FROM jobs WHERE id = ?1) AND id != ?1"
                        " AND state < ?2 ORDER BY id",
                        sql_job(job), sql_signed(CORE_JOB_SUCCEEDED)),
                    read_job_id, sizeof(store_job_id), memory, count);
}

void store_add_attempt(state_store *store, const store_attempt *attempt) {
    sql_write(store,
              SQL("INSERT INTO attempts (id, run, job, session, worker, host, started_ms, slot)"
                  " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                  sql_unsigned(attempt->id), sql_unsigned(attempt->job.run), sql_signed(attempt->job.index),
                  sql_unsigned(attempt->session), sql_text(attempt->worker), sql_text(attempt->host),
                  sql_signed(attempt->started_ms), sql_signed(attempt->slot)));
}

void store_end_attempt(state_store *store, const store_attempt *attempt) {
    sql_write(store,
              SQL("UPDATE attempts SET started_ms = max(started_ms, ?), ended_ms = ?, ending = ?, error = ?"
                  " WHERE id = ?",
                  sql_signed(attempt->started_ms), sql_signed(attempt->ended_ms), sql_signed(attempt->ending),
                  sql_text(attempt->error), sql_unsigned(attempt->id)));
}

void store_forget_attempt(state_store *store, uint64_t attempt) {
    sql_write(store, SQL("DELETE FROM attempts WHERE id = ?", sql_unsigned(attempt)));
}

static void read_attempt(sql_row *row, void *item) {
    store_attempt *attempt = item;
    attempt->id = row_unsigned(row);
    attempt->job.run = row_unsigned(row);
    attempt->job.index = row_bounded(row, STORE_WHOLE_RUN - 1);
    attempt->session = row_unsigned(row);
    attempt->worker = row_text(row);
    attempt->host = row_text(row);
    attempt->started_ms = row_signed(row);
    attempt->ended_ms = row_signed(row);
    attempt->ending = (core_ending)row_bounded(row, CORE_END_REVOKED);
    attempt->error = row_text(row);
    attempt->slot = row_bounded(row, CORE_MAX_SLOTS - 1);
}

store_attempt *store_read_live_attempts(state_store *store, uint64_t run, arena *memory, size_t *count) {
    return sql_read(store, SQL(SELECT_ATTEMPTS("ending IS NULL"), sql_unsigned(run)), read_attempt,
                    sizeof(store_attempt), memory, count);
}

store_attempt *store_read_attempts(state_store *store, uint64_t run, uint32_t jobs, arena *memory,
                                   size_t *count) {
    return sql_read(store,
                    SQL(SELECT_ATTEMPTS("job < ? OR ending IS NOT ?"), sql_unsigned(run), sql_signed(jobs),
                        sql_signed(CORE_END_SUCCEEDED)),
                    read_attempt, sizeof(store_attempt), memory, count);
}

void store_write_checkpoint(state_store *store, store_job_id job, const hash256 *key,
                            const store_checkpoint *checkpoint) {
    sql_write(store, SQL("REPLACE INTO checkpoints VALUES (?, ?, ?, ?, ?)", sql_job(job), sql_hash(key),
                         sql_unsigned(checkpoint->step), sql_bytes(checkpoint->checkpoint),
                         sql_unsigned(checkpoint->attempt)));
}

void store_forget_checkpoint(state_store *store, store_job_id job) {
    sql_write(store, SQL("DELETE FROM checkpoints WHERE job = ?", sql_job(job)));
}

static void read_checkpoint(sql_row *row, void *item) {
    store_checkpoint *checkpoint = item;
    checkpoint->step = row_unsigned(row);
    checkpoint->checkpoint = row_bytes(row);
    checkpoint->attempt = row_unsigned(row);
}

store_checkpoint *store_read_checkpoint(state_store *store, store_job_id job, arena *memory) {
    return sql_read(store, SQL(SELECT_CHECKPOINTS "WHERE job = ?", sql_job(job)), read_checkpoint,
                    sizeof(store_checkpoint), memory, NULL);
}

store_checkpoint *store_find_checkpoint(state_store *store, const hash256 *key, arena *memory) {
    return sql_read(store,
                    SQL(SELECT_CHECKPOINTS "WHERE key = ? ORDER BY step DESC, job LIMIT 1", sql_hash(key)),
                    read_checkpoint, sizeof(store_checkpoint), memory, NULL);
}
