#include "engine/models/batch.h"

#include "engine/tensor/context.h"

uint32_t batch_key_row(const ops_span *spans, uint32_t position) {
    for (; position >= spans->count; spans++)
        position -= spans->count;
    return spans->first + position;
}

size_t batch_copy_spans(const ops_span *spans, uint32_t length, ops_span *copy) {
    size_t count = 0;
    for (; length > 0; count++) {
        copy[count] = spans[count];
        if (copy[count].count > length)
            copy[count].count = length;
        length -= copy[count].count;
    }
    return count;
}

/* A row's keys: the first `shared` of those `before`, then its own. */
static bool list_keys(drover_context *ctx, const ops_sequence *before, uint32_t shared, ops_span own,
                      ops_sequence *sequence) {
    ops_span *keys = step_alloc(ctx, before->key_span_count + 1, sizeof *keys);
    if (!keys)
        return false;
    size_t count = batch_copy_spans(before->keys, shared, keys);
    if (own.count > 0)
        keys[count++] = own;
    sequence->keys = keys;
    sequence->key_span_count = count;
    return true;
}

static bool lay_out(drover_context *ctx, const batch_row *rows, size_t count, uint32_t cached,
                    model_batch *batch) {
    *batch = (model_batch){.sequence_count = count, .cached = cached};
    for (size_t i = 0; i < count; i++)
        batch->count += rows[i].length - (i ? rows[i].shared : cached);
    batch->tokens = step_alloc(ctx, batch->count, sizeof *batch->tokens);
    batch->types = step_alloc(ctx, batch->count, sizeof *batch->types);
    batch->positions = step_alloc(ctx, batch->count, sizeof *batch->positions);
    batch->row_lengths = step_alloc(ctx, batch->count, sizeof *batch->row_lengths);
    batch->sequences = step_alloc(ctx, count, sizeof *batch->sequences);
    if (!batch->tokens || !batch->types || !batch->positions || !batch->row_lengths || !batch->sequences)
        return false;

    const ops_sequence stored = {.keys = &(ops_span){0, cached}, .key_span_count = 1};
    uint32_t next = 0;
    for (size_t i = 0; i < count; i++) {
        const drover_example *example = rows[i].example;
        uint32_t shared = i ? rows[i].shared : cached;
        ops_span own = {cached + next, rows[i].length - shared};
        batch->sequences[i].queries = (ops_span){next, own.count};
        if (!list_keys(ctx, i ? &batch->sequences[i - 1] : &stored, shared, own, &batch->sequences[i]))
            return false;
        for (uint32_t position = shared; position < rows[i].length; position++, next++) {
            batch->tokens[next] = example->tokens[position];
            batch->types[next] = example->second_start > 0 && position >= example->second_start;
            batch->positions[next] = position;
            batch->row_lengths[next] = example->length;
        }
    }
    return true;
}

bool batch_lay_out(drover_context *ctx, const batch_row *rows, size_t count, model_batch *batch) {
    return lay_out(ctx, rows, count, 0, batch);
}

size_t batch_cache_width(const model_spec *spec) {
    const attention_block *attention = &spec->body.layers[0].self;
    return (size_t)attention->kv_heads * attention->head_size;
}

ops_cache **batch_new_cache(drover_context *ctx, const model_spec *spec, size_t tokens) {
    ops_cache **cache = step_alloc(ctx, spec->body.layer_count, sizeof(ops_cache *));
    for (size_t i = 0; cache && i < spec->body.layer_count; i++) {
        const attention_block *attention = &spec->body.layers[i].self;
        cache[i] = ops_new_cache(ctx, attention->kv_heads, attention->head_size, tokens);
    }
    return context_failed(ctx) ? NULL : cache;
}

bool batch_lay_out_cached(drover_context *ctx, const batch_row *rows, size_t count, ops_cache *const *cache,
                          uint32_t cached, model_batch *batch) {
    if (!lay_out(ctx, rows, count, cached, batch))
        return false;
    uint32_t *cache_rows = step_alloc(ctx, batch->count, sizeof *cache_rows);
    for (uint32_t i = 0; cache_rows && i < batch->count; i++)
        cache_rows[i] = cached + i;
    batch->cache = cache;
    batch->cache_rows = cache_rows;
    return cache_rows != NULL;
}

uint32_t batch_token(const model_batch *batch, size_t row, uint32_t position) {
    return batch_key_row(batch->sequences[row].keys, position) - batch->cached;
}

uint32_t batch_graded_length(const drover_example *example) {
    uint32_t position = example->length - 1;
    while (position > 0 && !batch_is_graded(example, position))
        position--;
    return position;
}

uint32_t batch_graded_count(const drover_example *example) {
    uint32_t count = 0;
    for (uint32_t position = 1; position < example->length; position++)
        count += batch_is_graded(example, position);
    return count;
}

uint32_t batch_common_prefix(const batch_row *a, const batch_row *b) {
    uint32_t limit = a->length < b->length ? a->length : b->length;
    uint32_t length = 0;
    while (length < limit && a->example->tokens[length] == b->example->tokens[length])
        length++;
    return length;
}

uint32_t batch_shared(const model_spec *spec, const batch_row *a, const batch_row *b) {
    uint32_t short_length = spec_short_length(spec);
    bool same_rope = (a->example->length > short_length) == (b->example->length > short_length);
    return same_rope ? batch_common_prefix(a, b) : 0;
}

int batch_compare_rows(const void *left, const void *right) {
    const batch_row *a = left, *b = right;
    uint32_t same = batch_common_prefix(a, b);
    if (same < a->length && same < b->length)
        return a->example->tokens[same] < b->example->tokens[same] ? -1 : 1;
    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    return (a->example > b->example) - (a->example < b->example);
}

void batch_split_pair(const drover_example *pair, drover_example halves[2]) {
    uint32_t cut = pair->second_start;
    halves[0] = (drover_example){pair->tokens, cut, pair->graded, 0, pair->label, pair->id};
    halves[1] =
        (drover_example){pair->tokens + cut, pair->length - cut, pair->graded ? pair->graded + cut : NULL, 0,
                         pair->label,        ~pair->id};
}

static bool reserve_reads(drover_context *ctx, size_t capacity, batch_reads *reads) {
    *reads = (batch_reads){.tokens = step_alloc(ctx, capacity, sizeof *reads->tokens),
                           .targets = step_alloc(ctx, capacity, sizeof *reads->targets)};
    return reads->tokens && reads->targets;
}

bool batch_read_graded(drover_context *ctx, const model_batch *batch, const batch_row *rows,
                       batch_reads *reads) {
    size_t capacity = 0;
    for (size_t i = 0; i < batch->sequence_count; i++)
        capacity += rows[i].length;
    if (!reserve_reads(ctx, capacity, reads))
        return false;
    for (size_t i = 0; i < batch->sequence_count; i++) {
        for (uint32_t position = 1; position <= rows[i].length; position++) {
            if (!batch_is_graded(rows[i].example, position))
                continue;
            reads->tokens[reads->count] = batch_token(batch, i, position - 1);
            reads->targets[reads->count++] = rows[i].example->tokens[position];
        }
    }
    return true;
}

static uint32_t pooled_position(const model_spec *spec, const batch_row *row) {
    if (spec->info.kind == DROVER_MODEL_ENCODER)
        return 0;
    uint32_t position = row->length - 1;
    if (spec->info.kind == DROVER_MODEL_ENCODER_DECODER)
        while (position > 0 && row->example->tokens[position] != spec->pooled_token)
            position--;
    return position;
}

bool batch_read_pooled(drover_context *ctx, const model_spec *spec, const model_batch *batch,
                       const batch_row *rows, batch_reads *reads) {
    if (!reserve_reads(ctx, batch->sequence_count, reads))
        return false;
    reads->count = batch->sequence_count;
    for (size_t i = 0; i < reads->count; i++) {
        reads->tokens[i] = batch_token(batch, i, pooled_position(spec, &rows[i]));
        reads->targets[i] = rows[i].example->label;
    }
    return true;
}
