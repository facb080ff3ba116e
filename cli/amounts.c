#include "cli/amounts.h"

#include <stdlib.h>
#include <string.h>

#include "common/text.h"
#include "proto/codec.h"
#include "worker/worker.h"

typedef struct {
    const char *suffixes; /* a letter for each scale, in lower case */
    double scales[4];
    double plain_scale;
    const char *example;
} unit_system;

static const unit_system bytes = {"kmgt", {0x1p10, 0x1p20, 0x1p30, 0x1p40}, 1, "a size such as 500M or 20G"};
static const unit_system milliseconds = {
    "smhd", {1e3, 6e4, 3.6e6, 8.64e7}, 1e3, "a time such as 90, 30m or 12h"};

static drover_status read_amount(const cli_args *args, const char *name, const unit_system *units,
                                 uint64_t *value, drover_error *err) {
    const char *text = args_text(args, name);
    if (!text)
        return DROVER_OK;
    char *end;
    double amount = strtod(text, &end);
    const char *suffix = *end && !end[1] ? strchr(units->suffixes, *end | 0x20) : NULL;
    amount *= suffix ? units->scales[suffix - units->suffixes] : units->plain_scale;
    if ((*end && !suffix) || !(amount >= 1 && amount <= 0x1p60))
        return error_input(err, "--%s needs %s, not \"%s\"", name, units->example, text);
    *value = (uint64_t)amount;
    return DROVER_OK;
}

drover_status amount_bytes(const cli_args *args, const char *name, uint64_t *value, drover_error *err) {
    return read_amount(args, name, &bytes, value, err);
}

drover_status amount_ms(const cli_args *args, const char *name, uint64_t *value, drover_error *err) {
    return read_amount(args, name, &milliseconds, value, err);
}

drover_status amount_slots(const cli_args *args, uint32_t *value, drover_error *err) {
    const char *text = args_text(args, "slots");
    if (text && strcmp(text, "auto") == 0)
        *value = WORKER_AUTO_SLOTS;
    else if (args_u32(args, "slots", 1, WORKER_MAX_SLOTS, value, err) != DROVER_OK)
        return error_input(err, "--slots needs auto, or a number from 1 to %d, not \"%s\"", WORKER_MAX_SLOTS,
                           text);
    return DROVER_OK;
}

#define MAX_TEXT_BYTES 64
#define MAX_LABELS 32

static bool is_plain(const char *text) {
    size_t length = strlen(text);
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)text[i] < ' ')
            return false;
    return length > 0 && length <= MAX_TEXT_BYTES && text_utf8_prefix(text, length) == length;
}

drover_status amount_labels(const cli_args *args, arena *memory, Drover__Label ***labels, size_t *count,
                            drover_error *err) {
    const char *texts[CLI_MAX_GIVEN];
    *count = args_all(args, "label", texts);
    if (*count > MAX_LABELS)
        return error_input(err, "a worker has at most %d labels", MAX_LABELS);
    *labels = ARENA_NEW(memory, Drover__Label *, *count);
    for (size_t i = 0; i < *count; i++) {
        Drover__Label *label = CODEC_NEW(memory, Label, label);
        char *key = arena_strdup(memory, texts[i]);
        TRY(arena_status(memory, err));
        label->value = key;
        label->key = strsep(&label->value, "=");
        if (!label->value || !text_is_name(key) || !is_plain(key) || !is_plain(label->value))
            return error_input(
                err, "--label needs KEY=VALUE, as in rack=b, with at most %d bytes in each, not \"%s\"",
                MAX_TEXT_BYTES, texts[i]);
        for (size_t j = 0; j < i; j++)
            if (strcmp((*labels)[j]->key, key) == 0)
                return error_input(err, "--label gives %s twice", key);
        (*labels)[i] = label;
    }
    return DROVER_OK;
}

/* An empty list is none, so that a script can pass on CUDA_VISIBLE_DEVICES. */
drover_status amount_gpus(const cli_args *args, arena *memory, char ***gpus, size_t *count,
                          drover_error *err) {
    const char *text = args_text(args, "gpus");
    char *rest = text && *text ? arena_strdup(memory, text) : NULL;
    *count = 0;
    *gpus = ARENA_NEW(memory, char *, WORKER_MAX_GPUS);
    TRY(arena_status(memory, err));
    for (char *name; (name = strsep(&rest, ","));) {
        bool repeated = false;
        for (size_t i = 0; i < *count; i++)
            repeated |= strcmp((*gpus)[i], name) == 0;
        if (repeated || !is_plain(name) || strchr(name, ' ') || *count == WORKER_MAX_GPUS)
            return error_input(err, "--gpus needs up to %d different indexes or UUIDs, as in 0,1, not \"%s\"",
                               WORKER_MAX_GPUS, text);
        (*gpus)[(*count)++] = name;
    }
    return DROVER_OK;
}
