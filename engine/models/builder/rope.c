/* The frequencies of rotary position embeddings, as transformers' modeling_rope_utils.py makes them. Pair i
 * of the `size` elements that turn starts from theta^(-2i / size), which each type of scaling then slows. */
#include "engine/models/builder/builder.h"

#include "engine/kernels/portable_math.h"

#include <math.h>
#include <string.h>

typedef struct {
    spec_builder *b;
    const json_t *json;
    double theta;
    double length; /* that the model was first trained on */
    rope_table table;
} rope;

static double setting(const rope *r, const char *key, double otherwise) {
    return spec_positive(r->b, r->json, key, otherwise);
}

/* Without a factor, YaRN and LongRoPE stretch the first length to the model's. */
static double stretch(const rope *r) {
    return setting(r, "factor", r->b->spec->info.max_positions / r->length);
}

typedef double scaling_fn(const rope *r, uint32_t pair, double frequency);

static double linear(const rope *r, uint32_t pair, double frequency) {
    (void)pair;
    return frequency / setting(r, "factor", 0);
}

/* Llama 3 slows the long waves by `factor`, keeps the short ones, and blends those between. */
static double llama3(const rope *r, uint32_t pair, double frequency) {
    (void)pair;
    double factor = setting(r, "factor", 0), low = setting(r, "low_freq_factor", 0),
           high = setting(r, "high_freq_factor", 0);
    double turns = r->length * frequency / (2 * PORTABLE_PI);
    if (turns <= low)
        return frequency / factor;
    if (turns >= high)
        return frequency;
    double kept = (turns - low) / (high - low);
    return (1 - kept) * frequency / factor + kept * frequency;
}

/* The pair, as a real number, that makes so many turns within the first length. */
static double pair_with_turns(const rope *r, double turns) {
    return r->table.size * portable_log(r->length / (turns * 2 * PORTABLE_PI)) / (2 * portable_log(r->theta));
}

/* YaRN does the same, blending by the pair's index. */
static double yarn(const rope *r, uint32_t pair, double frequency) {
    double low = pair_with_turns(r, setting(r, "beta_fast", 32)),
           high = pair_with_turns(r, setting(r, "beta_slow", 1));
    bool truncate = !json_is_false(json_object_get(r->json, "truncate"));
    low = fmax(truncate ? floor(low) : low, 0);
    high = fmin(truncate ? ceil(high) : high, r->table.size - 1);
    double slowed = fmin(fmax((pair - low) / (high == low ? 0.001 : high - low), 0), 1);
    return slowed * frequency / stretch(r) + (1 - slowed) * frequency;
}

static double yarn_scale(const rope *r) {
    double growth = stretch(r) > 1 ? 0.1 * portable_log(stretch(r)) : 0;
    double own = json_get_double(r->json, "mscale", 0), all = json_get_double(r->json, "mscale_all_dim", 0);
    return own != 0 && all != 0 ? (1 + own * growth) / (1 + all * growth) : 1 + growth;
}

/* LongRoPE lists a factor for each pair: one list for short rows, and one for long. */
static double listed(const rope *r, const char *key, uint32_t pair) {
    const json_t *factors = json_object_get(r->json, key);
    double factor = json_number_value(json_array_get(factors, pair));
    if (json_array_size(factors) == r->table.size / 2 && factor > 0)
        return factor;
    spec_refuse(r->b, "%s must list %u numbers above 0", key, r->table.size / 2);
    return 1;
}

static double short_rows(const rope *r, uint32_t pair, double frequency) {
    return frequency / listed(r, "short_factor", pair);
}

static double long_rows(const rope *r, uint32_t pair, double frequency) {
    return frequency / listed(r, "long_factor", pair);
}

static const float *frequencies(const rope *r, scaling_fn *scaling) {
    float *values = ARENA_NEW(&r->b->spec->memory, float, r->table.size / 2);
    for (uint32_t i = 0; values && i < r->table.size / 2; i++) {
        double frequency = portable_pow(r->theta, -2.0 * i / r->table.size);
        values[i] = (float)(scaling ? scaling(r, i, frequency) : frequency);
    }
    return values;
}

static void scale(rope *r, const char *type) {
    scaling_fn *scaling = NULL;
    if (strcmp(type, "linear") == 0) {
        scaling = linear;
    } else if (strcmp(type, "llama3") == 0) {
        scaling = llama3;
    } else if (strcmp(type, "yarn") == 0) {
        scaling = yarn;
        r->table.scale = (float)setting(r, "attention_factor", yarn_scale(r));
        bool usual = setting(r, "beta_fast", 32) == 32 && setting(r, "beta_slow", 1) == 1 &&
                     !json_is_false(json_object_get(r->json, "truncate"));
        r->table.yarn_factor = usual ? stretch(r) : 0;
        r->table.yarn_length = r->length;
    } else if (strcmp(type, "longrope") == 0) {
        scaling = short_rows;
        double usual = stretch(r) > 1 ? sqrt(1 + portable_log(stretch(r)) / portable_log(r->length)) : 1;
        r->table.scale = (float)setting(r, "attention_factor", usual);
        r->table.long_frequencies = frequencies(r, long_rows);
        r->table.short_length = (uint32_t)fmin(r->length, SPEC_MAX_SIZE);
    } else if (strcmp(type, "default") != 0 && strcmp(type, "dynamic") != 0) {
        /* The dynamic type differs from the default only past max_position_embeddings, where no row goes. */
        spec_refuse(
            r->b,
            "the RoPE type \"%s\" is not supported; default, dynamic, linear, llama3, yarn and longrope are",
            type);
    }
    r->table.frequencies = frequencies(r, scaling);
}

static const json_t *settings_under(spec_builder *b, const json_t *parent, const char *key) {
    const json_t *json = json_object_get(parent, key);
    const char *type = spec_is_given(json, "rope_type") ? "rope_type" : "type";
    if ((spec_is_given(parent, key) && !json_is_object(json)) ||
        (spec_is_given(json, type) && !json_get_text(json, type, NULL)))
        spec_refuse(b, "%s must be an object, with the RoPE type as a string", key);
    return json;
}

rope_table spec_rope(spec_builder *b, uint32_t head_size, rope_keys keys) {
    static const char *const LENGTH = "original_max_position_embeddings", *const SHARE =
                                                                              "partial_rotary_factor";
    const json_t *old = settings_under(b, b->config, "rope_scaling");
    const json_t *new = settings_under(b, b->config, "rope_parameters");
    rope r = {b, .theta = spec_positive(b, b->config, keys.theta_key, keys.theta), .table.scale = 1};
    if (keys.layer_type) {
        new = settings_under(b, new, keys.layer_type);
        r.theta = spec_positive(b, new, "rope_theta", r.theta);
    } else if (spec_is_given(new, "full_attention") || spec_is_given(new, "sliding_attention")) {
        spec_refuse(b, "rope_parameters for each type of layer are not supported in this family");
    }
    r.json = json_object_size(old) > 0 && !keys.unscaled ? old : new;
    r.table.theta = r.theta = setting(&r, "rope_theta", r.theta);
    /* A length at the config's top level wins, unless the layers have types. */
    r.length = keys.phi3 ? 4096 : setting(&r, LENGTH, b->spec->info.max_positions);
    r.length = keys.layer_type ? r.length : spec_positive(b, b->config, LENGTH, r.length);

    double share = setting(&r, SHARE,
                           spec_positive(b, b->config, keys.share_key ? keys.share_key : SHARE,
                                         keys.share_key ? keys.share : 1));
    if (share > 1 || (share < 1 && !keys.share_key))
        spec_refuse(b, "%s is not supported", SHARE);
    /* transformers 4 and 5 differ on which of two such keys wins. */
    if (spec_positive(b, b->config, SHARE, share) != share)
        spec_refuse(b, "%s disagrees with %s", SHARE,
                    spec_is_given(r.json, SHARE) ? "the RoPE settings" : keys.share_key);
    r.table.size = (uint32_t)(head_size * fmin(share, 1));
    if (r.table.size % 2 != 0 || r.table.size == 0)
        spec_refuse(b, "RoPE needs heads of even size, not %u", r.table.size);
    spec_refuse_flag(b, "rope_interleaved");

    const char *type = json_get_text(r.json, "rope_type", json_get_text(r.json, "type", "default"));
    scale(&r, keys.phi3 && (strcmp(type, "su") == 0 || strcmp(type, "yarn") == 0) ? "longrope" : type);
    if (keys.layer_type && r.table.long_frequencies)
        spec_refuse(b, "the RoPE type \"longrope\" is not supported in this family");
    if (keys.layer_type && json_is_false(json_object_get(r.json, "truncate")))
        spec_refuse(b, "truncate: false is not supported in this family");
    if (!keys.share_key && !keys.layer_type)
        b->spec->plain_theta = r.theta;
    return r.table;
}
