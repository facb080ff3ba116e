/* A trainer's state as bytes: a header, then the parameters and AdamW's two moments, little-endian. */
#include "engine/train/trainer.h"

#include "common/error.h"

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
    return sizeof(state_header) + STATE_VECTORS * trainer->count * sizeof(float);
}

void drover_trainer_export(const drover_trainer *trainer, void *state) {
    state_header header = {
        .version = STATE_VERSION, .count = trainer->count, .steps_done = trainer->steps_done};
    memcpy(header.magic, MAGIC, sizeof MAGIC);
    memcpy(state, &header, sizeof header);
    const float *vectors[STATE_VECTORS] = {trainer->parameters, trainer->mean, trainer->variance};
    size_t bytes = trainer->count * sizeof(float);
    for (size_t i = 0; i < STATE_VECTORS; i++)
        memcpy((char *)state + sizeof header + i * bytes, vectors[i], bytes);
}

drover_status drover_trainer_import(drover_trainer *trainer, const void *state, size_t size,
                                    drover_error *err) {
    state_header header;
    if (size < sizeof header || memcmp(state, MAGIC, sizeof MAGIC) != 0)
        return error_input(err, "this is not a trainer's state");
    memcpy(&header, state, sizeof header);
    if (header.version != STATE_VERSION)
        return error_input(err, "the trainer's state has version %" PRIu64 ", and this program reads %d",
                           header.version, STATE_VERSION);
    if (header.count != trainer->count)
        return error_input(err, "the trainer's state is for %" PRIu64 " parameters, and the adapter has %zu",
                           header.count, trainer->count);
    if (size != drover_trainer_state_bytes(trainer))
        return error_input(err, "the trainer's state has %zu bytes, not %zu", size,
                           drover_trainer_state_bytes(trainer));
    float *vectors[STATE_VECTORS] = {trainer->parameters, trainer->mean, trainer->variance};
    size_t bytes = trainer->count * sizeof(float);
    for (size_t i = 0; i < STATE_VECTORS; i++)
        memcpy(vectors[i], (const char *)state + sizeof header + i * bytes, bytes);
    trainer->steps_done = header.steps_done;
    trainer_drop_pending(trainer);
    return DROVER_OK;
}
