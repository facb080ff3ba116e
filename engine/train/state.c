/* A trainer's state as bytes: a header, then the parameters and AdamW's two moments, little-endian. */
#include "engine/train/trainer.h"

#include "common/error.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the state is copied as it lies in memory");

enum { STATE_VERSION = 1, STATE_VECTORS = 3 };

typedef struct {
    char magic[8];
    uint64_t version, count, steps_done;
} state_header;

static const char MAGIC[8] = "drvstep";

size_t drover_trainer_state_bytes(const drover_trainer *trainer) {
    return sizeof(state_header) + STATE_VECTORS * trainer->optimizer.set.count * sizeof(float);
}

static state_header header_of(const drover_trainer *trainer) {
    state_header header = {.version = STATE_VERSION,
                           .count = trainer->optimizer.set.count,
                           .steps_done = trainer->optimizer.steps};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    return header;
}

void drover_trainer_export(const drover_trainer *trainer, void *state) {
    state_header header = header_of(trainer);
    size_t bytes = trainer->optimizer.set.count * sizeof(float);
    state = mempcpy(mempcpy(state, &header, sizeof header), trainer->optimizer.set.values, bytes);
    memcpy(state, trainer->optimizer.mean, 2 * bytes); /* the variance follows the mean */
}

drover_status drover_trainer_write(const drover_trainer *trainer, FILE *to, drover_error *err) {
    state_header header = header_of(trainer);
    size_t count = trainer->optimizer.set.count;
    if (fwrite(&header, sizeof header, 1, to) != 1 ||
        fwrite(trainer->optimizer.set.values, sizeof(float), count, to) != count ||
        fwrite(trainer->optimizer.mean, sizeof(float), 2 * count, to) != 2 * count)
        return error_set(err, DROVER_ERROR_FAILED, "cannot write the trainer's state: %s", strerror(errno));
    return DROVER_OK;
}

/* `size` is that of the state, as far as the caller knows. */
static drover_status read_state(drover_trainer *trainer, FILE *from, size_t size, drover_error *err) {
    state_header header;
    size_t count = trainer->optimizer.set.count;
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
    if (fread(trainer->optimizer.set.values, sizeof(float), count, from) != count ||
        fread(trainer->optimizer.mean, sizeof(float), 2 * count, from) != 2 * count)
        return error_input(err, "the trainer's state is cut short");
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
