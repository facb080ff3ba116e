/* A trainer's state as bytes: a header, then the parameters and AdamW's two moments, little-endian. */
#include "engine/train/trainer.h"

#include "common/error.h"
#include "engine/tensor/team/team.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the state is copied as it lies in memory");

enum { STATE_VERSION = 1, STATE_VECTORS = 3 };

typedef struct {
    char magic[8];
    uint64_t version, count, steps_done;
} state_header;

static const char MAGIC[8] = "drvstep";

static float *vector_at(const drover_trainer *trainer, size_t index) {
    const optimizer *o = &trainer->optimizer;
    return (float *[STATE_VECTORS]){o->set.values, o->mean, o->variance}[index];
}

size_t drover_trainer_state_bytes(const drover_trainer *trainer) {
    return sizeof(state_header) +
           STATE_VECTORS * parameter_set_whole(&trainer->optimizer.set) * sizeof(float);
}

static state_header header_of(const drover_trainer *trainer) {
    state_header header = {.version = STATE_VERSION,
                           .count = parameter_set_whole(&trainer->optimizer.set),
                           .steps_done = trainer->optimizer.steps};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    return header;
}

void drover_trainer_export(const drover_trainer *trainer, void *state) {
    state_header header = header_of(trainer);
    char *next = mempcpy(state, &header, sizeof header);
    for (size_t i = 0; i < STATE_VECTORS; i++, next += header.count * sizeof(float))
        parameter_set_read(&trainer->optimizer.set, vector_at(trainer, i), 0, header.count, next);
}

typedef struct {
    const parameter_set *set;
    float *vector, *values;
    size_t first, count;
} piece;

typedef drover_status piece_fn(const piece *p, FILE *file, drover_error *err);

/* A piece at a time, since a team's captain has no room for a whole vector. */
static drover_status stream_vectors(const drover_trainer *trainer, piece_fn *move, FILE *file,
                                    drover_error *err) {
    enum { PIECE = 1 << 18 };
    piece p = {&trainer->optimizer.set, .values = malloc(PIECE * sizeof(float))};
    size_t whole = parameter_set_whole(p.set);
    drover_status status = p.values ? DROVER_OK : error_memory(err);
    for (size_t i = 0; i < STATE_VECTORS; i++) {
        p.vector = vector_at(trainer, i);
        for (p.first = 0; status == DROVER_OK && p.first < whole; p.first += PIECE) {
            p.count = kernel_min(whole - p.first, PIECE);
            status = move(&p, file, err);
        }
    }
    free(p.values);
    return status;
}

static drover_status cannot_write(drover_error *err) {
    return error_set(err, DROVER_ERROR_FAILED, "cannot write the trainer's state: %s", strerror(errno));
}

static drover_status write_piece(const piece *p, FILE *to, drover_error *err) {
    parameter_set_read(p->set, p->vector, p->first, p->count, p->values);
    TRY(team_status(p->set->team, err));
    return fwrite(p->values, sizeof(float), p->count, to) == p->count ? DROVER_OK : cannot_write(err);
}

static drover_status read_piece(const piece *p, FILE *from, drover_error *err) {
    if (fread(p->values, sizeof(float), p->count, from) != p->count)
        return error_input(err, "the trainer's state is cut short");
    parameter_set_write(p->set, p->vector, p->first, p->count, p->values);
    return team_status(p->set->team, err);
}

drover_status drover_trainer_write(const drover_trainer *trainer, FILE *to, drover_error *err) {
    state_header header = header_of(trainer);
    return fwrite(&header, sizeof header, 1, to) == 1 ? stream_vectors(trainer, write_piece, to, err)
                                                      : cannot_write(err);
}

static drover_status check_range(const drover_trainer *trainer, size_t first, size_t count,
                                 drover_error *err) {
    size_t all = drover_trainer_parameter_count(trainer);
    return first <= all && count <= all - first
               ? DROVER_OK
               : error_input(err, "the trainer has only %zu parameters", all);
}

drover_status drover_trainer_get_parameters(const drover_trainer *trainer, size_t first, size_t count,
                                            float *values, drover_error *err) {
    const parameter_set *set = &trainer->optimizer.set;
    TRY(check_range(trainer, first, count, err));
    parameter_set_read(set, set->values, first, count, values);
    return team_status(set->team, err);
}

drover_status drover_trainer_set_parameters(drover_trainer *trainer, size_t first, size_t count,
                                            const float *values, drover_error *err) {
    const parameter_set *set = &trainer->optimizer.set;
    TRY(check_range(trainer, first, count, err));
    parameter_set_write(set, set->values, first, count, values);
    return team_status(set->team, err);
}

/* `size` is that of the state, as far as the caller knows. */
static drover_status read_state(drover_trainer *trainer, FILE *from, size_t size, drover_error *err) {
    state_header header;
    size_t count = parameter_set_whole(&trainer->optimizer.set);
    if (fread(&header, sizeof header, 1, from) != 1 || memcmp(header.magic, MAGIC, sizeof MAGIC) != 0)
        return error_input(err, "this is not a trainer's state");
    if (header.version != STATE_VERSION)
        return error_input(err, "the trainer's state has version %" PRIu64 ", and this program reads %d",
                           header.version, STATE_VERSION);
    if (header.count != count)
        return error_input(err, "the trainer's state is for %" PRIu64 " parameters, and the adapter has %zu",
                           header.count, count);
    if (size != drover_trainer_state_bytes(trainer))
        return error_input(err, "the trainer's state has %zu bytes, not %zu", size,
                           drover_trainer_state_bytes(trainer));
    TRY(stream_vectors(trainer, read_piece, from, err));
    trainer->optimizer.steps = header.steps_done;
    drover_trainer_discard(trainer);
    return DROVER_OK;
}

drover_status drover_trainer_read(drover_trainer *trainer, FILE *from, drover_error *err) {
    return read_state(trainer, from, drover_trainer_state_bytes(trainer), err);
}

drover_status drover_trainer_import(drover_trainer *trainer, const void *state, size_t size,
                                    drover_error *err) {
    FILE *from = fmemopen((void *)state, size, "r");
    if (!from)
        return error_memory(err);
    drover_status status = read_state(trainer, from, size, err);
    fclose(from);
    return status;
}
