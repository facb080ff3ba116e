/* What a tokenizer puts round one text, and round and between two. Plain data. */
#ifndef DROVER_ENGINE_TEXT_PIPELINE_POSTPROCESSOR_H
#define DROVER_ENGINE_TEXT_PIPELINE_POSTPROCESSOR_H

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include <drover/error.h>

enum { LAYOUT_MAX_ITEMS = 32, LAYOUT_FIRST_TEXT = -1, LAYOUT_SECOND_TEXT = -2 };

typedef struct {
    struct {
        int32_t id; /* A token, or one of the two texts. */
        uint8_t type_id;
    } items[LAYOUT_MAX_ITEMS];
    size_t count;
} token_layout;

typedef struct {
    token_layout single, pair;
    bool adds_tokens;
} postprocessor;

/* Reads a "post_processor" value of tokenizer.json, which may be null or absent. Its ids are below
 * `id_limit`. */
drover_status postprocessor_parse(postprocessor *p, const json_t *spec, size_t id_limit, drover_error *err);
/* Puts a BOS before each text and an EOS after it, or not where one is -1. */
void postprocessor_surround(postprocessor *p, int32_t bos, int32_t eos, uint8_t second_type_id);

#endif
