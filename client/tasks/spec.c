#include "client/tasks/spec.h"

#include <string.h>

#include "client/tasks/keys.h"
#include "client/tasks/scoring.h"

#define NOT_GIVEN UINT32_MAX
#define MAX_REPEATS 1024

enum { MULTIPLE_CHOICE, LOGLIKELIHOOD, ROLLING, GENERATE_UNTIL, CLASSIFY, REGRESS };

/* The keys as they are written. */
typedef struct {
    task_source_keys source;
    task_format format;
    uint32_t output_type, num_fewshot, repeats, sampler;
    const config_node *description, *doc_to_count, *fewshot_config;
    const config_node *metric_list, *filter_list, *generation_kwargs, *classifier;
    bool unsafe_code;
} written;

typedef struct {
    config_strings until;
    uint32_t max_gen_toks, max_new_tokens, max_tokens, max_completion_tokens, top_k, num_beams;
    const config_node *do_sample;
    double temperature, top_p, repetition_penalty;
} generation_keys;

/* clang-format off */
#define OWNER written
#define AT(key, field, kind) .name = (key), .offset = offsetof(OWNER, field), .type = (kind)
#define SOURCE_KEY(field, kind) {AT(#field, source.field, kind)}
#define FORMAT_KEYS \
    {AT("doc_to_text", format.doc_to_text.node, KEY_NODE)}, \
    {AT("doc_to_target", format.doc_to_target.node, KEY_NODE)}, \
    {AT("doc_to_choice", format.doc_to_choice.node, KEY_NODE)}, \
    {AT("gen_prefix", format.gen_prefix.node, KEY_NODE)}, \
    {AT("target_delimiter", format.target_delimiter, KEY_TEXT)}, \
    {AT("fewshot_delimiter", format.fewshot_delimiter, KEY_TEXT)}
#define COMMON_KEYS \
    {TASK_KEY(output_type, KEY_WORD), WORDS("multiple_choice", "loglikelihood", "loglikelihood_rolling", "generate_until", "classify", "regress")}, \
    {TASK_KEY(metric_list, KEY_NODE)}, \
    INERT_KEY("task"), INERT_KEY("name"), INERT_KEY("task_alias"), INERT_KEY("tag"), INERT_KEY("metadata")

static const config_key classifier_keys[] = {COMMON_KEYS, {0}};
static const config_key task_keys[] = {
    COMMON_KEYS, FORMAT_KEYS,
    SOURCE_KEY(dataset_path, KEY_NODE), SOURCE_KEY(dataset_name, KEY_TEXT), SOURCE_KEY(dataset_kwargs, KEY_NODE),
    SOURCE_KEY(training_split, KEY_TEXT), SOURCE_KEY(validation_split, KEY_TEXT), SOURCE_KEY(test_split, KEY_TEXT),
    SOURCE_KEY(fewshot_split, KEY_TEXT), SOURCE_KEY(dataset, KEY_NODE), SOURCE_KEY(fewshot_dataset, KEY_NODE),
    SOURCE_KEY(wikitext_pages, KEY_BOOL),
    {TASK_KEY(description, KEY_NODE)},
    {TASK_KEY(doc_to_count, KEY_NODE)},
    {TASK_KEY(num_fewshot, KEY_COUNT), RANGE(0, 1000)},
    {TASK_KEY(fewshot_config, KEY_NODE)},
    {TASK_KEY(filter_list, KEY_NODE)},
    {TASK_KEY(generation_kwargs, KEY_NODE)},
    {TASK_KEY(repeats, KEY_COUNT), RANGE(1, MAX_REPEATS)},
    {TASK_KEY(classifier, KEY_NODE)},
    {TASK_KEY(unsafe_code, KEY_BOOL)},
    INERT_KEY("should_decontaminate"), INERT_KEY("doc_to_decontamination_query"),
    {0}};
static const config_key fewshot_keys[] = {
    FORMAT_KEYS,
    {TASK_KEY(sampler, KEY_WORD), WORDS("default", "first_n")},
    {AT("split", source.fewshot_split, KEY_TEXT)},
    SOURCE_KEY(samples, KEY_NODE),
    {0}};
#undef OWNER

#define OWNER config_dataset
static const config_key labelled_keys[] = {
    {TASK_KEY(text, KEY_TEXT), .flags = KEY_REQUIRED}, {TASK_KEY(text_pair, KEY_TEXT)},
    {TASK_KEY(label, KEY_TEXT), .flags = KEY_REQUIRED}, {TASK_KEY(label_names, KEY_LIST)}, {0}};
#undef OWNER

#define OWNER generation_keys
static const config_key generation_table[] = {
    {TASK_KEY(until, KEY_LIST)},
    {TASK_KEY(max_gen_toks, KEY_COUNT), RANGE(1, MAX_TOKENS)},
    {TASK_KEY(max_new_tokens, KEY_COUNT), RANGE(1, MAX_TOKENS)},
    {TASK_KEY(max_tokens, KEY_COUNT), RANGE(1, MAX_TOKENS)},
    {TASK_KEY(max_completion_tokens, KEY_COUNT), RANGE(1, MAX_TOKENS)},
    {TASK_KEY(do_sample, KEY_NODE)},
    {TASK_KEY(temperature, KEY_NUMBER), RANGE(0, 100)},
    {TASK_KEY(top_k, KEY_COUNT), RANGE(0, MANY)},
    {TASK_KEY(top_p, KEY_NUMBER), RANGE(0, 1)},
    {TASK_KEY(num_beams, KEY_COUNT), RANGE(1, 1)},
    {TASK_KEY(repetition_penalty, KEY_NUMBER), RANGE(1, 1)},
    {0}};
#undef OWNER
/* clang-format on */

static const Drover__TaskOutput outputs[] = {
    [MULTIPLE_CHOICE] = DROVER__TASK_OUTPUT__TASK_OUTPUT_MULTIPLE_CHOICE,
    [LOGLIKELIHOOD] = DROVER__TASK_OUTPUT__TASK_OUTPUT_LOGLIKELIHOOD,
    [ROLLING] = DROVER__TASK_OUTPUT__TASK_OUTPUT_LOGLIKELIHOOD_ROLLING,
    [GENERATE_UNTIL] = DROVER__TASK_OUTPUT__TASK_OUTPUT_GENERATE_UNTIL,
    [CLASSIFY] = DROVER__TASK_OUTPUT__TASK_OUTPUT_CLASSIFY,
    [REGRESS] = DROVER__TASK_OUTPUT__TASK_OUTPUT_REGRESS,
};

bool task_is_for_classifiers(const task_spec *spec) {
    return spec->message->output >= DROVER__TASK_OUTPUT__TASK_OUTPUT_CLASSIFY;
}

/* Where a key is absent, the defaults are the harness's, and for top_k that of transformers' generate. */
static drover_status read_generation(arena *memory, const written *w, task_spec *spec, drover_error *err) {
    const char *delimiter = w->format.fewshot_delimiter;
    generation_keys g = {.until = {&delimiter, 1}, .top_k = 50, .top_p = 1};
    TRY(task_keys_read(memory, w->generation_kwargs, "generation_kwargs", generation_table, &g, err));
    bool sampled = g.temperature > 0;
    if (g.do_sample)
        TRY(config_bind_scalar(&(config_loader){.memory = memory, .err = err},
                               &(config_key){.type = KEY_BOOL}, "do_sample", g.do_sample, &sampled));
    if (g.do_sample && sampled && g.temperature == 0)
        return error_input(err, "%s: do_sample needs a temperature above 0", g.do_sample->where);

    Drover__Requests *r = &spec->requests;
    r->kind = DROVER__REQUEST_KIND__REQUEST_KIND_REPLY;
    const uint32_t limits[] = {g.max_gen_toks, g.max_new_tokens, g.max_tokens, g.max_completion_tokens, 256};
    for (size_t i = 0; !r->max_new_tokens; i++)
        r->max_new_tokens = limits[i];
    r->stop_strings = ARENA_NEW(memory, char *, g.until.count);
    for (size_t i = 0; r->stop_strings && i < g.until.count; i++)
        if (*g.until.items[i])
            r->stop_strings[r->n_stop_strings++] = (char *)g.until.items[i];
    if (sampled) {
        r->temperature = g.temperature;
        r->top_k = g.top_k;
        r->top_p = g.top_p;
    }
    spec->repeats = w->repeats;
    return arena_status(memory, err);
}

static drover_status open_format(task_format *format, drover_error *err) {
    TRY(task_field_open(&format->doc_to_text, "doc_to_text", err));
    TRY(task_field_open(&format->doc_to_target, "doc_to_target", err));
    TRY(task_field_open(&format->doc_to_choice, "doc_to_choice", err));
    return task_field_open(&format->gen_prefix, "gen_prefix", err);
}

/* As with the harness's --num_fewshot, the section's number wins over a file's, unless that is 0. */
static uint32_t shots(const config *variant, const config_eval_settings *entry, const written *w) {
    if (w->output_type == ROLLING)
        return 0;
    if (variant && config_given(variant, &entry->num_fewshot))
        return entry->num_fewshot;
    if (variant && w->num_fewshot && config_given(variant, &variant->evaluation->settings.num_fewshot))
        return variant->evaluation->settings.num_fewshot;
    return w->num_fewshot == NOT_GIVEN ? 0 : w->num_fewshot;
}

static drover_status read_prompts(arena *memory, written *w, task_spec *spec, drover_error *err) {
    const char *missing = !w->format.doc_to_target.node                              ? "doc_to_target"
                          : !w->format.doc_to_text.node && w->output_type != ROLLING ? "doc_to_text"
                          : !w->format.doc_to_choice.node && w->output_type == MULTIPLE_CHOICE
                              ? "doc_to_choice"
                              : NULL;
    if (missing)
        return error_input(err, "%s: the task %s needs the key '%s'", spec->where, spec->message->name,
                           missing);
    if (w->unsafe_code)
        return error_input(err,
                           "%s: unsafe_code asks for replies to be run as programs, which Drover never does",
                           spec->where);
    spec->asked = w->format;
    spec->description.node = w->description;
    spec->doc_to_count.node = w->doc_to_count;
    if (w->output_type == GENERATE_UNTIL)
        TRY(read_generation(memory, w, spec, err));

    TRY(task_keys_read(memory, w->fewshot_config, "fewshot_config", fewshot_keys, w, err));
    spec->solved = w->format;
    spec->first_n = w->sampler == 1;
    TRY(open_format(&spec->asked, err));
    TRY(open_format(&spec->solved, err));
    TRY(task_field_open(&spec->description, "description", err));
    return task_field_open(&spec->doc_to_count, "doc_to_count", err);
}

/* The task's rows, with its limit and whatever `classifier` says of their columns. */
static drover_status read_labelled(arena *memory, const config_node *classifier, task_spec *spec,
                                   drover_error *err) {
    config_dataset *d = arena_copy(memory, spec->sources.rows, sizeof *d);
    if (!d)
        return error_memory(err);
    if (spec->settings->limit && (!d->limit || spec->settings->limit < d->limit))
        d->limit = spec->settings->limit;
    spec->labelled = d;
    return task_keys_read(memory, classifier, "classifier", labelled_keys, d, err);
}

drover_status task_spec_read(arena *memory, const config *variant, const selected_task *task, task_spec *spec,
                             drover_error *err) {
    const config_eval_task *entry = task->entry;
    *spec = (task_spec){.where = task->keys->where,
                        .settings = &entry->settings,
                        .message = CODEC_NEW(memory, Task, task),
                        .requests = DROVER__REQUESTS__INIT,
                        .repeats = 1};
    if (!spec->message)
        return error_memory(err);
    written w = {.format = {.target_delimiter = " ", .fewshot_delimiter = "\n\n"},
                 .output_type = GENERATE_UNTIL,
                 .num_fewshot = NOT_GIVEN,
                 .repeats = 1};
    TRY(task_keys_refuse_python(task->keys, err));
    TRY(task_keys_read(memory, task->keys, "a task", task_keys, &w, err));
    spec->message->name = (char *)task->name;
    spec->message->output = outputs[w.output_type];
    TRY(task_read_metrics(memory, w.metric_list, spec->message, err));

    if (task_is_for_classifiers(spec)) {
        TRY(task_keys_read(memory, task->keys, "a classifier's task", classifier_keys, &w, err));
        spec->requests.kind = DROVER__REQUEST_KIND__REQUEST_KIND_LOGITS;
        spec->sources.rows = entry->dataset;
        if (!entry->dataset || entry->fewshot_dataset)
            return error_input(err,
                               "%s: the classifier's task %s needs a dataset, and takes no fewshot_dataset",
                               entry->settings.where, task->name);
        return read_labelled(memory, NULL, spec, err);
    }
    TRY(task_read_filters(memory, w.filter_list, spec->message, err));
    TRY(read_prompts(memory, &w, spec, err));
    spec->num_fewshot = shots(variant, &entry->settings, &w);
    w.source.where = spec->where;
    w.source.config_dir = variant ? variant->dir : NULL;
    TRY(task_sources_find(memory, &w.source, entry, spec->num_fewshot > 0, &spec->sources, err));
    return w.classifier ? read_labelled(memory, w.classifier, spec, err) : DROVER_OK;
}

static void close_format(task_format *format) {
    task_field_close(&format->doc_to_text);
    task_field_close(&format->doc_to_target);
    task_field_close(&format->doc_to_choice);
    task_field_close(&format->gen_prefix);
}

void task_spec_close(task_spec *spec) {
    close_format(&spec->asked);
    close_format(&spec->solved);
    task_field_close(&spec->description);
    task_field_close(&spec->doc_to_count);
}
