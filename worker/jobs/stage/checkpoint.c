/* The file has the fields of StageCheckpoint in order, each a tag, a length and raw bytes. Only the outcome
 * goes through protobuf-c, which cannot read a message above 2 GiB. */
#include "worker/jobs/stage/checkpoint.h"

#include <stdio.h>
#include <unistd.h>

#include "common/log.h"

/* Later builds must go on reading this format: tests/fixtures/stages holds a checkpoint in it. */
enum { CHECKPOINT_FORMAT = 1, MAX_OUTCOME_BYTES = 1 << 28 };

/* A field's number times 8, plus 2 if a length follows. */
enum { TAG_FORMAT = 0x08, TAG_TRAINER = 0x12, TAG_OUTCOME = 0x1a, TAG_BEST = 0x22 };

/* The number goes seven bits a byte, lowest first. */
static void put_head(FILE *to, int tag, uint64_t number) {
    fputc(tag, to);
    for (; number >= 0x80; number >>= 7)
        fputc((int)(number & 0x7f) | 0x80, to);
    fputc((int)number, to);
}

static bool get_head(FILE *from, int tag, uint64_t *number) {
    *number = 0;
    if (fgetc(from) != tag)
        return false;
    for (int shift = 0, byte; shift < 64 && (byte = fgetc(from)) != EOF; shift += 7) {
        *number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* ---- Writing ---- */

static bool put_bytes(FILE *to, int tag, const buffer *bytes) {
    put_head(to, tag, bytes->size);
    return fwrite(buffer_text(bytes), 1, bytes->size, to) == bytes->size;
}

static drover_status write_fields(const stage_history *history, const stage_setup *stage,
                                  const buffer *outcome, const file_writer *file, drover_error *err) {
    int fd = dup(file->fd);
    FILE *to = fd < 0 ? NULL : fdopen(fd, "w");
    bool written = to != NULL;
    drover_status trainer = DROVER_OK;
    if (to) {
        put_head(to, TAG_FORMAT, CHECKPOINT_FORMAT);
        put_head(to, TAG_TRAINER, drover_trainer_state_bytes(stage->trainer));
        written = (trainer = drover_trainer_write(stage->trainer, to, err)) == DROVER_OK &&
                  put_bytes(to, TAG_OUTCOME, outcome) &&
                  (!history->best_parameters.size || put_bytes(to, TAG_BEST, &history->best_parameters)) &&
                  fflush(to) == 0 && !ferror(to);
    }
    drover_status status = trainer; /* Unless it is the file's fault, it is the team's. */
    if (!written && (trainer == DROVER_OK || trainer == DROVER_ERROR_FAILED))
        status = error_errno(err, "cannot write %s", file->path);
    if (to)
        fclose(to);
    else if (fd >= 0)
        close(fd);
    return status;
}

drover_status stage_checkpoint_write(const stage_history *history, const stage_setup *stage,
                                     file_writer *file, drover_error *err) {
    TRY(job_begin_state(stage->job, file, err));
    Drover__StageOutcome outcome = stage_history_outcome(history, stage);
    buffer packed = {0};
    codec_pack(&outcome.base, &packed);
    drover_status status =
        packed.failed ? error_memory(err) : write_fields(history, stage, &packed, file, err);
    buffer_free(&packed);
    if (status != DROVER_OK)
        file_abandon(file);
    return status;
}

/* ---- Reading ---- */

static drover_status refuse(drover_error *err) {
    return error_input(err, "it does not fit this stage");
}

static drover_status get_bytes(FILE *from, uint64_t size, buffer *out, drover_error *err) {
    if (!buffer_reserve(out, size))
        return error_memory(err);
    buffer_resize(out, fread(out->data, 1, size, from));
    return out->size == size ? DROVER_OK : refuse(err);
}

static drover_status read_outcome(FILE *from, arena *memory, const Drover__StageOutcome **outcome,
                                  drover_error *err) {
    uint64_t size;
    if (!get_head(from, TAG_OUTCOME, &size) || size > MAX_OUTCOME_BYTES)
        return refuse(err);
    buffer packed = {0};
    *outcome = get_bytes(from, size, &packed, err) != DROVER_OK
                   ? NULL
                   : codec_unpack(&drover__stage_outcome__descriptor, packed.data, packed.size, memory, err);
    buffer_free(&packed);
    return *outcome ? DROVER_OK : error_status(err);
}

/* The trainer comes last: by then the file is known to be whole, and the trainer changes nothing if it
 * refuses its own header. */
static drover_status restore(stage_history *history, stage_setup *stage, uint64_t step, FILE *from,
                             arena *memory, drover_error *err) {
    uint64_t format, size;
    if (!get_head(from, TAG_FORMAT, &format))
        return refuse(err);
    if (format != CHECKPOINT_FORMAT)
        return error_input(err, "it has format %llu, and this build reads format %d",
                           (unsigned long long)format, CHECKPOINT_FORMAT);
    if (!get_head(from, TAG_TRAINER, &size) || size != drover_trainer_state_bytes(stage->trainer))
        return refuse(err);
    off_t trainer_start = ftello(from);
    if (fseeko(from, (off_t)size, SEEK_CUR) != 0)
        return error_errno(err, "cannot read it");
    const Drover__StageOutcome *outcome;
    TRY(read_outcome(from, memory, &outcome, err));
    bool has_best = stage->spec->keep_best && outcome->n_eval_steps;
    if (outcome->steps != step || outcome->n_eval_steps != outcome->n_eval_losses ||
        (has_best && (!get_head(from, TAG_BEST, &size) || size != stage->parameter_bytes)))
        return refuse(err);
    if (has_best)
        TRY(get_bytes(from, size, &history->best_parameters, err));
    TRY(stage_history_restore(history, outcome, err));
    if (fseeko(from, trainer_start, SEEK_SET) != 0)
        return error_errno(err, "cannot read it");
    return drover_trainer_read(stage->trainer, from, err);
}

drover_status stage_checkpoint_resume(stage_history *history, stage_setup *stage, drover_error *err) {
    char path[PATH_MAX];
    uint64_t step;
    TRY(job_resume(stage->job, &step, path, err));
    if (step == 0)
        return DROVER_OK;
    FILE *from = fopen(path, "re");
    if (!from)
        return error_errno(err, "cannot read %s", path);
    arena memory = {0};
    drover_status status = restore(history, stage, step, from, &memory, err);
    if (ferror(from))
        status = error_set(err, DROVER_ERROR_IO, "cannot read %s", path);
    arena_free(&memory);
    fclose(from);
    if (status != DROVER_ERROR_INPUT)
        return status;
    log_warning("cannot resume from the checkpoint of step %llu: %s; training starts again",
                (unsigned long long)step, err->message);
    stage_history_free(history);
    job_drop_checkpoint(stage->job);
    return DROVER_OK;
}
