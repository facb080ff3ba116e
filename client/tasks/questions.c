#include "client/tasks/questions.h"

#include <string.h>

#include "client/tasks/phrasing.h"
#include "client/tasks/python.h"
#include "client/tasks/sampler.h"
#include "client/tasks/scoring.h"
#include "common/text.h"

enum { MAX_WARNINGS = 4, SHOWN_BYTES = 300 };

/* A solved row: the question, and the answer unless that is empty. */
typedef struct {
    task_turn turns[2];
    size_t count;
    const char *json; /* NULL until it is first drawn. */
} solved_row;

typedef struct {
    const task_spec *spec;
    task_questions *out;
    arena *memory;
    bool choices_lead; /* doc_to_text gives an index: each choice is a context, as in WinoGrande. */
    solved_row *solved;
    task_sampler sampler;
    size_t misses, first_miss; /* Rows whose answer is none of their choices. */
    drover_error *err;
} maker;

#define WARN(m, ...)                                                                                         \
    ((m)->out->warnings.items[(m)->out->warnings.count++] = arena_printf((m)->memory, __VA_ARGS__))

static const char *joined(maker *m, const char *before, const char *delimiter, const char *after) {
    return arena_printf(m->memory, "%s%s%s", before, python_need_delimiter(before, after) ? delimiter : "",
                        after);
}

/* ---- Solved rows ---- */

static drover_status phrase_solved(maker *m, const task_document *document, solved_row *row) {
    const task_format *format = &m->spec->solved;
    task_phrasing p;
    TRY(task_phrase(m->memory, format, document, &p, m->err));
    const char *question = p.text.text, *answer = p.target_count ? p.targets->text : "";
    if (m->choices_lead)
        TRY(task_phrasing_answer(&p, &p.text, &question, m->err));
    else if (p.target_count)
        TRY(task_phrasing_answer(&p, p.targets, &answer, m->err));
    bool delimited = *p.prefix ? python_need_delimiter(question, p.prefix) : *answer != '\0';
    row->turns[0] = (task_turn){"user", question, delimited ? format->target_delimiter : ""};
    row->turns[1] =
        (task_turn){"assistant", joined(m, p.prefix, " ", answer), *answer ? format->fewshot_delimiter : ""};
    row->count = *answer || *p.prefix ? 2 : 1;
    row->json = arena_strdup(m->memory, document->json);
    return arena_status(m->memory, m->err);
}

static drover_status load_solved(maker *m, uint32_t index) {
    if (m->solved[index].json)
        return DROVER_OK;
    task_document document;
    drover_status status = task_documents_get(&m->out->solved, index, &document, m->err);
    if (status == DROVER_OK)
        status = phrase_solved(m, &document, &m->solved[index]);
    task_document_free(&document);
    return status == DROVER_OK ? DROVER_OK : task_documents_blame(&m->out->solved, index, m->err);
}

static drover_status refuse_too_few(maker *m, size_t usable) {
    return error_input(m->err, "num_fewshot is %u, but there are only %zu solved rows to draw from",
                       m->spec->num_fewshot, usable);
}

/* Appends to `kept` the first `most` of the solved rows that are not `asked`; of `among`, unless it is NULL.
 */
static drover_status keep_others(maker *m, const char *asked, const uint32_t *among, size_t count,
                                 size_t most, buffer *kept) {
    for (uint32_t i = 0; i < count && BUFFER_COUNT(kept, uint32_t) < most; i++) {
        uint32_t index = among ? among[i] : i;
        TRY(load_solved(m, index));
        if (!m->spec->sources.draws_spare || strcmp(m->solved[index].json, asked) != 0)
            buffer_append(kept, &index, sizeof index);
    }
    return buffer_status(kept, m->err);
}

/* `drawn` gets num_fewshot indexes. If the data repeats the asked row, a spare may not be enough, and the
 * draw is made again from all the other rows. */
static drover_status draw(maker *m, const char *asked, buffer *kept, uint32_t *drawn) {
    uint32_t wanted = m->spec->num_fewshot, population = (uint32_t)m->out->solved.count;
    uint32_t count = wanted + m->spec->sources.draws_spare;
    bool sampled = !m->spec->first_n && count <= population;
    if (sampled)
        task_sampler_draw(&m->sampler, population, count, drawn);
    TRY(keep_others(m, asked, sampled ? drawn : NULL, sampled ? count : population, wanted, kept));
    bool again = sampled && BUFFER_COUNT(kept, uint32_t) < wanted;
    if (again) {
        buffer_resize(kept, 0);
        TRY(keep_others(m, asked, NULL, population, SIZE_MAX, kept));
    }
    if (BUFFER_COUNT(kept, uint32_t) < wanted)
        return refuse_too_few(m, BUFFER_COUNT(kept, uint32_t));
    if (again)
        task_sampler_draw(&m->sampler, (uint32_t)BUFFER_COUNT(kept, uint32_t), wanted, drawn);
    for (uint32_t i = 0; i < wanted; i++)
        drawn[i] = BUFFER_ITEMS(kept, uint32_t)[again ? drawn[i] : i];
    return DROVER_OK;
}

static drover_status make_lead(maker *m, const task_document *document, task_question *question) {
    const task_spec *spec = m->spec;
    task_turn *turns = ARENA_NEW(m->memory, task_turn, 1 + 2 * (size_t)spec->num_fewshot);
    const char *system;
    TRY(task_phrase_text(m->memory, &spec->description, document, &system, m->err));
    if (spec->settings->system_instruction)
        system = joined(m, spec->settings->system_instruction, spec->asked.fewshot_delimiter, system);
    TRY(arena_status(m->memory, m->err));
    question->lead = turns;
    if (*system)
        turns[question->lead_count++] = (task_turn){"system", system, ""};
    if (!spec->num_fewshot)
        return DROVER_OK;

    uint32_t drawn[SAMPLER_MAX_DRAWS];
    buffer kept = {0};
    drover_status status = draw(m, document->json, &kept, drawn);
    buffer_free(&kept);
    for (uint32_t i = 0; status == DROVER_OK && i < spec->num_fewshot; i++)
        for (size_t j = 0; j < m->solved[drawn[i]].count; j++)
            turns[question->lead_count++] = m->solved[drawn[i]].turns[j];
    return status;
}

/* ---- What an answer is held against ---- */

static drover_status fill_gold(maker *m, const task_phrasing *p, Drover__TaskRow *row) {
    const task_value *answers = m->choices_lead ? &p->text : p->targets;
    size_t count = m->choices_lead ? 1 : p->target_count;
    row->choices = p->choices;
    row->n_choices = p->choice_count;
    if (!(row->gold = ARENA_NEW(m->memory, uint32_t, count)))
        return error_memory(m->err);
    for (size_t i = 0; i < count; i++) {
        uint64_t at = (uint64_t)answers[i].index;
        while (!answers[i].is_index && at < p->choice_count && strcmp(p->choices[at], answers[i].text) != 0)
            at++;
        if (at < p->choice_count)
            row->gold[row->n_gold++] = (uint32_t)at;
    }
    if (!row->n_gold && !m->misses++)
        m->first_miss = m->out->rows.n_rows;
    return DROVER_OK;
}

static drover_status fill_references(maker *m, const task_phrasing *p, const task_document *document,
                                     Drover__TaskRow *row) {
    row->n_references = p->target_count;
    if (!(row->references = ARENA_NEW(m->memory, char *, p->target_count)))
        return error_memory(m->err);
    for (size_t i = 0; i < p->target_count; i++)
        TRY(task_phrasing_answer(p, &p->targets[i], (const char **)&row->references[i], m->err));
    if (!task_has_filter(m->spec->message, DROVER__FILTER_KIND__FILTER_KIND_MULTI_CHOICE_REGEX))
        return DROVER_OK;
    return task_phrase_list(m->memory, "the column 'choices', which multi_choice_regex reads,",
                            json_object_get(document->values, "choices"), &row->choices, &row->n_choices,
                            m->err);
}

static drover_status fill_counts(maker *m, const char *text, const task_document *document,
                                 Drover__TaskRow *row) {
    size_t shown = text_utf8_prefix(text, strnlen(text, SHOWN_BYTES));
    row->text = arena_copy(m->memory, text, shown);
    if (m->spec->doc_to_count.node)
        TRY(task_phrase_text(m->memory, &m->spec->doc_to_count, document, &text, m->err));
    row->words = python_count_words(text);
    row->bytes = strlen(text);
    return DROVER_OK;
}

/* A word that is no column is a template without fields, to the harness too. It is seldom meant. */
static void check_column(maker *m, const task_field *field, const task_document *document) {
    if (field->compiled && text_is_name(field->node->text) &&
        !json_object_get(document->values, field->node->text))
        WARN(m, "%s is '%.100s', which is no column, so every row gets that very word", field->key,
             field->node->text);
}

static drover_status make_question(maker *m, const task_document *document, task_question *question,
                                   Drover__TaskRow *row) {
    Drover__TaskOutput output = m->spec->message->output;
    bool choice = output == DROVER__TASK_OUTPUT__TASK_OUTPUT_MULTIPLE_CHOICE;
    task_phrasing p;
    TRY(task_phrase(m->memory, &m->spec->asked, document, &p, m->err));
    if (!m->out->rows.n_rows) {
        m->choices_lead = choice && p.text.is_index;
        check_column(m, &m->spec->asked.doc_to_text, document);
        check_column(m, &m->spec->asked.doc_to_target, document);
    }
    question->text = m->choices_lead ? NULL : p.text.text;
    question->prefix = p.prefix;
    if (choice ? m->choices_lead : output != DROVER__TASK_OUTPUT__TASK_OUTPUT_GENERATE_UNTIL) {
        if (p.target_count != 1)
            return error_input(m->err, "doc_to_target gives %zu texts, but only one can be scored here",
                               p.target_count);
        question->target = p.targets->text;
    }
    row->text = (char *)(question->text ? question->text : question->target);
    if (output == DROVER__TASK_OUTPUT__TASK_OUTPUT_LOGLIKELIHOOD_ROLLING)
        return fill_counts(m, question->target, document, row);
    TRY(choice ? fill_gold(m, &p, row) : fill_references(m, &p, document, row));
    return make_lead(m, document, question);
}

static drover_status add_question(maker *m) {
    task_questions *out = m->out;
    size_t index = out->rows.n_rows;
    Drover__TaskRow *row = out->rows.rows[index] = CODEC_NEW(m->memory, TaskRow, task_row);
    task_document document;
    drover_status status = task_documents_get(&out->documents, index, &document, m->err);
    if (status == DROVER_OK)
        status = row ? make_question(m, &document, &out->items[index], row) : error_memory(m->err);
    task_document_free(&document);
    if (status == DROVER_OK && m->memory->bytes > TASK_MAX_TEXT_BYTES)
        status = error_input(m->err, "a task's prompts may take at most 4 GiB; give it a limit");
    out->rows.n_rows++;
    return status == DROVER_OK ? arena_status(m->memory, m->err)
                               : task_documents_blame(&out->documents, index, m->err);
}

/* The harness counts such rows as wrong. If all are, the task is miswritten or its split has no labels. */
static drover_status report_misses(maker *m) {
    if (!m->misses)
        return DROVER_OK;
    drover_error first;
    error_write(&first, DROVER_ERROR_INPUT,
                "the answer is neither one of the choices nor an index from 0 to %zu",
                m->out->rows.rows[m->first_miss]->n_choices - 1);
    task_documents_blame(&m->out->documents, m->first_miss, &first);
    if (m->misses == m->out->rows.n_rows)
        return error_input(m->err,
                           "%s, and so in every row; check doc_to_target, and that the rows have labels",
                           first.message);
    WARN(m, "%zu of %zu rows count as wrong whatever is chosen. The first is %s", m->misses,
         m->out->rows.n_rows, first.message);
    return arena_status(m->memory, m->err);
}

drover_status task_questions_make(const task_spec *spec, task_questions *out, drover_error *err) {
    const task_sources *from = &spec->sources;
    *out = (task_questions){.rows = DROVER__TASK_ROWS__INIT};
    TRY(task_documents_load(from->rows, spec->settings->limit, from->wikitext_pages, &out->documents, err));
    if (from->solved_rows && task_documents_load(from->solved_rows, 0, false, &out->solved, err) != DROVER_OK)
        return error_wrap(err, "the solved rows for num_fewshot: %u, which fewshot_dataset may name",
                          spec->num_fewshot);
    if (from->samples)
        TRY(task_documents_from_yaml(from->samples, &out->solved, err));

    maker m = {.spec = spec, .out = out, .memory = &out->memory, .err = err};
    task_sampler_seed(&m.sampler, spec->settings->fewshot_seed);
    m.solved = ARENA_NEW(m.memory, solved_row, out->solved.count);
    out->items = ARENA_NEW(m.memory, task_question, out->documents.count);
    out->rows.rows = ARENA_NEW(m.memory, Drover__TaskRow *, out->documents.count);
    out->warnings.items = ARENA_NEW(m.memory, const char *, MAX_WARNINGS);
    TRY(arena_status(m.memory, err));
    while (out->rows.n_rows < out->documents.count)
        TRY(add_question(&m));
    return report_misses(&m);
}

void task_questions_free(task_questions *questions) {
    task_documents_free(&questions->documents);
    task_documents_free(&questions->solved);
    arena_free(&questions->memory);
    *questions = (task_questions){0};
}
