/* Loads the parts of a mix and the stages that are replayed, and decides how many rows each gives. */
#include <math.h>
#include <stdlib.h>

#include "client/examples/mix/blend.h"
#include "common/file.h"

enum { MANY_REPEATS = 10 };

static drover_status load(const config_dataset *dataset, const examples_options *options, bool replays,
                          examples *out, drover_error *err);

static drover_status load_own(blend *b, const config_dataset *dataset, bool held_out) {
    config_dataset side = *dataset;
    side.takes_held_out = held_out;
    if (held_out && dataset->holdout == 0)
        return DROVER_OK;
    ingredient *in = &b->items[b->count++];
    in->dataset = dataset;
    TRY(examples_load_files(&side, b->options, &in->set, b->err));
    in->rows = examples_rows(&in->set);
    return DROVER_OK;
}

static drover_status check_size(const blend *b, double rows) {
    if (rows > DATASET_MAX_ROWS)
        return error_input(
            b->err, "%s: the weights and replay ask for more than 50,000,000 rows; take fewer with sample",
            b->dataset->where);
    return DROVER_OK;
}

/* Without `sample`, the mix is the least in which every row occurs. Without weights, each occurs once. */
static drover_status weigh(blend *b) {
    double *weights = ARENA_NEW(&b->memory, double, b->count), all = 0, total = 0, so_far = 0;
    if (!weights)
        return error_memory(b->err);
    bool weighted = false;
    for (size_t i = 0; i < b->count; i++)
        weighted |= b->items[i].dataset->weight > 0;
    for (size_t i = 0; i < b->count; i++) {
        double given = b->items[i].dataset->weight;
        all += weights[i] = !weighted ? (double)b->items[i].rows : given > 0 ? given : 1;
    }
    for (size_t i = 0; i < b->count; i++)
        total = fmax(total, (double)b->items[i].rows * all / weights[i]);
    uint32_t sample = b->dataset->sample;
    if (!weighted && sample > all) {
        blend_warn(b, "sample is %u, but there are only %.0f rows to draw from", (unsigned)sample, all);
        sample = 0;
    }
    TRY(check_size(b, sample ? sample : total));
    for (size_t i = 0; i < b->count; so_far += weights[i++])
        b->items[i].rows =
            (size_t)(sample ? round(sample * (so_far + weights[i]) / all) - round(sample * so_far / all)
                            : round(total * weights[i] / all));
    return DROVER_OK;
}

/* n / (own + n) is the share. The stages give equal parts of it, whatever their sizes. */
static drover_status load_replayed(blend *b, size_t own_rows) {
    const config_dataset *d = b->dataset;
    double wanted = fmax(1, round((double)own_rows * d->replay / (1 - d->replay)));
    TRY(check_size(b, (double)own_rows + wanted));
    for (size_t i = 0, stages = d->replayed.count; i < stages; i++) {
        const config_replayed *earlier = &d->replayed.items[i];
        examples_options options = *b->options;
        options.template_text = earlier->template_text;
        ingredient *in = &b->items[b->count++];
        *in = (ingredient){earlier->dataset, earlier->stage,
                           .rows = (size_t)wanted / stages + (i < (size_t)wanted % stages)};
        if (load(earlier->dataset, &options, false, &in->set, b->err) != DROVER_OK)
            return error_wrap(b->err, "%s: replaying '%s'", d->where, earlier->stage);
    }
    return DROVER_OK;
}

/* A replayed stage has had its warnings, but for what this stage's max_length does to its rows. */
static void warn_of(blend *b, const ingredient *in) {
    const examples *set = &in->set;
    const char *name = in->stage ? in->stage : path_name(in->dataset->path),
               *kind = in->stage ? "replayed stage " : "";
    const examples lengths = {.rows = set->rows, .truncated = set->truncated, .dropped = set->dropped};
    char text[EXAMPLES_WARNING_BYTES];
    bool alone = !in->stage && !b->dataset->mix.count;
    if (examples_warning(in->stage ? &lengths : set, text, sizeof text))
        blend_warn(b, "%s%s%s%s", kind, alone ? "" : name, alone ? "" : ": ", text);
    if (!in->rows)
        blend_warn(b, "%s%s gives no row, as its share is so small", kind, name);
    if (in->rows > MANY_REPEATS * examples_rows(set))
        blend_warn(b, "the %zu rows of %s%s each occur about %zu times in an epoch", examples_rows(set), kind,
                   name, in->rows / examples_rows(set));
}

static const char *keep(blend *b, const char *text) {
    return text ? arena_strdup(&b->out->memory->text, text) : NULL;
}

/* The stage's largest own part says how its adapter is to be prompted. */
static drover_status finish(blend *b) {
    examples *out = b->out;
    const ingredient *largest = b->items;
    for (const ingredient *in = b->items; in < b->items + b->count; in++) {
        largest = !in->stage && in->rows > largest->rows ? in : largest;
        warn_of(b, in);
    }
    for (const ingredient *in = b->items; in < b->items + b->count; in++)
        if (!in->stage && in->set.stop_token >= 0 && in->set.stop_token != largest->set.stop_token)
            blend_warn(b,
                       "%s ends its replies with another token than %s, whose token is taken as the stage's; "
                       "stop_token beside mix gives both the same",
                       path_name(in->dataset->path), path_name(largest->dataset->path));
    b->largest = largest;
    out->mixed = true;
    out->largest = largest->dataset;
    out->shape = b->dataset->mix.count ? "a mix" : largest->set.shape;
    out->chat = largest->set.chat;
    out->stop_token = largest->set.stop_token;
    out->prompt_template = keep(b, largest->set.prompt_template);
    out->prompt_template_with_input = keep(b, largest->set.prompt_template_with_input);
    TRY(blend_rows(b));
    return examples_publish(out, b->err);
}

static drover_status begin(blend *b) {
    *b->out = (examples){.memory = calloc(1, sizeof *b->out->memory)};
    b->items = ARENA_NEW(&b->memory, ingredient, b->dataset->mix.count + b->dataset->replayed.count + 1);
    return b->out->memory && b->items ? DROVER_OK : error_memory(b->err);
}

static drover_status end(blend *b, drover_status status) {
    status = status == DROVER_OK ? finish(b) : status;
    for (size_t i = 0; i < b->count; i++)
        examples_free(&b->items[i].set);
    arena_free(&b->memory);
    if (status != DROVER_OK)
        examples_free(b->out);
    return status;
}

static drover_status gather(blend *b, bool held_out, bool replays) {
    const config_dataset *d = b->dataset;
    TRY(begin(b));
    for (size_t i = 0; i < (d->mix.count ? d->mix.count : 1); i++)
        TRY(load_own(b, d->mix.count ? &d->mix.items[i] : d, held_out));
    if (d->mix.count && !held_out)
        TRY(weigh(b));
    size_t own_rows = 0;
    for (size_t i = 0; i < b->count; i++)
        own_rows += b->items[i].rows;
    return replays ? load_replayed(b, own_rows) : DROVER_OK;
}

static drover_status load(const config_dataset *dataset, const examples_options *options, bool replays,
                          examples *out, drover_error *err) {
    bool held_out = dataset->held_from != NULL;
    const config_dataset *source = held_out ? dataset->held_from : dataset;
    examples_options own = *options;
    own.own_layout |= held_out || replays || (source->mix.count && !dataset->evaluates);
    if (!source->mix.count && !replays) {
        config_dataset side = *source;
        side.takes_held_out = held_out;
        return examples_load_files(&side, &own, out, err);
    }
    blend b = {.dataset = source, .options = &own, .in_turn = dataset->evaluates, .out = out, .err = err};
    return end(&b, gather(&b, held_out, replays));
}

drover_status examples_load(const config_dataset *dataset, const examples_options *options, examples *out,
                            drover_error *err) {
    return load(dataset, options, dataset->replayed.count && !dataset->replays_apart, out, err);
}

drover_status examples_load_replay(const config_dataset *dataset, const examples_options *options,
                                   size_t own_rows, examples *out, drover_error *err) {
    blend b = {.dataset = dataset, .options = options, .out = out, .err = err};
    drover_status status = begin(&b);
    return end(&b, status == DROVER_OK ? load_replayed(&b, own_rows) : status);
}
