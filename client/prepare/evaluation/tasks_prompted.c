#include "client/prepare/evaluation/tasks_prompted.h"

#include <stdlib.h>
#include <string.h>

#include "client/prepare/evaluation/spec.h"
#include "client/tasks/requests.h"
#include "common/text.h"

enum { SHOWN_HEAD_BYTES = 1500, SHOWN_TAIL_BYTES = 1500, SHOWN_CHOICES = 8 };

typedef struct {
    preparer *p;
    const prompted_task *task;
    const task_spec *spec;
    task_questions questions;
    uint32_t index;
    drover_error *err;
} adding;

uint32_t task_shard_rows(const task_spec *spec) {
    if (spec->settings->shard_rows)
        return spec->settings->shard_rows;
    switch (spec->message->output) {
    case DROVER__TASK_OUTPUT__TASK_OUTPUT_LOGLIKELIHOOD_ROLLING: return 4;
    case DROVER__TASK_OUTPUT__TASK_OUTPUT_GENERATE_UNTIL: return 32;
    default: return 256;
    }
}

static uint32_t max_length(const task_spec *spec, const evaluation_target *target) {
    uint32_t wanted = spec->settings->max_length, positions = target->model->info->max_positions;
    return wanted && wanted < positions ? wanted : positions;
}

/* ---- The dry run ---- */

static void append_shortened(buffer *out, const char *text) {
    size_t length = strlen(text);
    if (length <= SHOWN_HEAD_BYTES + SHOWN_TAIL_BYTES) {
        buffer_append_text(out, text);
        return;
    }
    const char *tail = text + length - SHOWN_TAIL_BYTES;
    while ((*tail & 0xc0) == 0x80)
        tail++;
    buffer_printf(out, "%.*s [...] %s", (int)text_utf8_prefix(text, SHOWN_HEAD_BYTES), text, tail);
}

static drover_status show_first_row(adding *a, const evaluation_target *target, const examples *set) {
    const Drover__TaskRow *row = a->questions.rows.rows[0];
    bool choice = a->spec->message->output == DROVER__TASK_OUTPUT__TASK_OUTPUT_MULTIPLE_CHOICE;
    buffer *out = a->p->preview;
    char *text = NULL;
    TRY(examples_render(set, choice && row->n_gold ? row->gold[0] : 0, target->usage->tokenizer, &text,
                        a->err));
    append_shortened(out, text);
    free(text);
    for (size_t i = 0; choice && i < row->n_choices && i < SHOWN_CHOICES; i++)
        buffer_printf(out, "%s%s", i ? " | " : "\nChoices: ", row->choices[i]);
    if (a->spec->requests.max_new_tokens && row->n_references) {
        buffer_printf(out,
                      "\nA reply of at most %u tokens is held against: ", a->spec->requests.max_new_tokens);
        append_shortened(out, row->references[0]);
    }
    buffer_append_text(out, choice && row->n_choices > SHOWN_CHOICES ? " | ...\n\n" : "\n\n");
    return DROVER_OK;
}

static void show_counts(adding *a, const evaluation_target *target, const examples *set) {
    const dataset_files *files = &a->questions.documents.files;
    buffer_printf(a->p->preview,
                  "Evaluation of %s on %s, %u-shot: %zu rows of %s%s; %zu requests, %zu tokens\n",
                  target->name, a->spec->message->name, a->spec->num_fewshot, a->questions.rows.n_rows,
                  files->items[0].name, files->count > 1 ? " and more" : "", set->count, set->token_count);
}

/* ---- Requests ---- */

static bool is_special(const drover_tokenizer *tokenizer, int32_t id) {
    char *text = NULL;
    drover_error ignored;
    bool special = id >= 0 &&
                   drover_tokenizer_decode(tokenizer, &id, 1, true, &text, NULL, &ignored) == DROVER_OK &&
                   !*text;
    free(text);
    return special;
}

/* A reply's text has no special tokens, so a stop string that spells one has to stop it as a token. */
static drover_status add_stop_tokens(adding *a, const model_usage *usage, Drover__Requests *r) {
    if (!(r->stop_tokens = ARENA_NEW(a->p->memory, int32_t, usage->stop_token_count + r->n_stop_strings + 1)))
        return error_memory(a->err);
    for (size_t i = 0; i < usage->stop_token_count; i++)
        r->stop_tokens[r->n_stop_tokens++] = usage->stop_tokens[i];
    int32_t id = drover_tokenizer_special_id(usage->tokenizer, DROVER_TOKEN_EOS);
    if (id >= 0)
        r->stop_tokens[r->n_stop_tokens++] = id;
    for (size_t i = 0; i < r->n_stop_strings; i++)
        if (is_special(usage->tokenizer,
                       id = drover_tokenizer_token_id(usage->tokenizer, r->stop_strings[i])))
            r->stop_tokens[r->n_stop_tokens++] = id;
    return DROVER_OK;
}

static drover_status add_scoring(adding *a, const evaluation_target *target, const task_requests *requests) {
    examples set = task_requests_view(requests);
    evaluation_scoring scoring = {.target = target->index,
                                  .task = a->index,
                                  .model = target->model->info,
                                  .precisions = a->spec->settings->precisions,
                                  .shard_rows = task_shard_rows(a->spec),
                                  .worker_labels = &a->p->config->evaluation->labels,
                                  .requests = a->spec->requests,
                                  .set = &set,
                                  .request_counts = BUFFER_ITEMS(&requests->counts, uint32_t)};
    if (scoring.requests.kind == DROVER__REQUEST_KIND__REQUEST_KIND_REPLY)
        TRY(add_stop_tokens(a, target->usage, &scoring.requests));
    if (scoring.requests.temperature > 0)
        scoring.requests.seed = a->p->config->experiment.seed;
    if (set.truncated)
        evaluation_warn(a->p, "%s: %zu of %zu prompts lost their start, to fit the %u tokens that %s reads",
                        a->spec->message->name, set.truncated, a->questions.rows.n_rows,
                        max_length(a->spec, target), target->name);
    if (a->spec->settings->max_length > max_length(a->spec, target))
        evaluation_warn(a->p, "max_length is %u, but %s reads at most %u tokens",
                        a->spec->settings->max_length, target->name, max_length(a->spec, target));
    if (a->p->preview)
        show_counts(a, target, &set);
    return evaluation_add_scoring(a->p, &scoring, NULL, a->err);
}

static drover_status make_prompter(adding *a, const evaluation_target *target, task_prompter *prompter) {
    const config_experiment *experiment = &a->p->config->experiment;
    const model_usage *usage = target->usage;
    *prompter =
        (task_prompter){.spec = a->spec,
                        .tokenizer = usage->tokenizer,
                        .chat = {.date = experiment->chat_date ? experiment->chat_date : usage->chat_date,
                                 .variables_json = experiment->chat_variables ? experiment->chat_variables
                                                                              : usage->chat_variables_json}};
    if (a->spec->settings->apply_chat_template && !drover_tokenizer_has_chat_template(usage->tokenizer))
        return error_input(
            a->err, "apply_chat_template needs a chat template; experiment.chat_template can name one");
    return DROVER_OK;
}

static bool read_alike(const evaluation_target *a, const evaluation_target *b) {
    return a->model == b->model && a->usage->tokenizer == b->usage->tokenizer &&
           a->usage->chat_date == b->usage->chat_date &&
           a->usage->chat_variables_json == b->usage->chat_variables_json;
}

/* Tokenises once for `first` and all later targets that read alike. */
static drover_status add_alike(adding *a, const evaluation_target *first) {
    const evaluation_target *end = a->task->targets + a->task->target_count;
    for (const evaluation_target *earlier = a->task->targets; earlier < first; earlier++)
        if (read_alike(earlier, first))
            return DROVER_OK;
    task_prompter prompter;
    task_requests requests = {0};
    drover_status status = make_prompter(a, first, &prompter);
    if (status == DROVER_OK)
        status = task_requests_make(&prompter, &a->questions, max_length(a->spec, first), &requests, a->err);
    for (const evaluation_target *target = first; status == DROVER_OK && target < end; target++)
        if (read_alike(first, target))
            status = add_scoring(a, target, &requests);
    examples set = task_requests_view(&requests);
    if (status == DROVER_OK && a->p->preview && a->task->shown)
        status = show_first_row(a, first, &set);
    if (status == DROVER_OK && prompter.dropped_system)
        evaluation_warn(a->p,
                        "%s: the chat template of %s takes no system turn, so the description was left out",
                        a->spec->message->name, first->name);
    task_requests_free(&requests);
    return status == DROVER_OK ? DROVER_OK : error_wrap(a->err, "for %s", first->name);
}

static void pass_on(adding *a, config_strings warnings) {
    for (size_t i = 0; i < warnings.count; i++)
        evaluation_warn(a->p, "%s: %s", a->spec->message->name, warnings.items[i]);
}

static drover_status add_all(adding *a) {
    const task_sources *sources = &a->spec->sources;
    TRY(task_questions_make(a->spec, &a->questions, a->err));
    TRY(preparer_note_source(a->p, sources->rows, a->err));
    if (sources->solved_rows)
        TRY(preparer_note_source(a->p, sources->solved_rows, a->err));
    TRY(evaluation_add_task(a->p, a->spec->message, &a->questions.rows, &a->index, a->err));
    pass_on(a, a->questions.documents.files.warnings);
    pass_on(a, a->questions.solved.files.warnings);
    pass_on(a, a->questions.warnings);
    for (size_t i = 0; i < a->task->target_count; i++)
        TRY(add_alike(a, &a->task->targets[i]));
    return DROVER_OK;
}

drover_status prompted_task_add(preparer *p, const prompted_task *task, uint32_t *index, drover_error *err) {
    adding a = {.p = p, .task = task, .spec = task->spec, .err = err};
    drover_status status = add_all(&a);
    task_questions_free(&a.questions);
    *index = a.index;
    return status;
}
