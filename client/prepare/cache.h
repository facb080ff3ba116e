/* What one preparation has read so far. Private to the frame; preparers use preparer.h. */
#ifndef DROVER_CLIENT_PREPARE_CACHE_H
#define DROVER_CLIENT_PREPARE_CACHE_H

#include "client/prepare/prepare.h"
#include "client/prepare/preparer.h"
#include "common/table.h"

struct prepare_cache {
    preparation *out;
    buffer models;     /* Private to preparer.c. */
    buffer usages;     /* Private to target_usage.c. */
    buffer tokenizers; /* drover_tokenizer * */
    buffer sources;    /* Drover__Source * */
    text_table source_names;
};

void prepare_cache_free(struct prepare_cache *cache);

#endif
