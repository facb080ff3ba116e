#include "coordinator/aggregate/evaluation/judge.h"

#include <math.h>

#include "coordinator/aggregate/evaluation/preference.h"
#include "coordinator/aggregate/evaluation/translation.h"
#include "proto/replies/filters.h"

#define OUTPUT(name) DROVER__TASK_OUTPUT__TASK_OUTPUT_##name

typedef struct {
    piece *p;
    arena *memory;
    text_workshop texts;
    uint32_t *scored; /* The rows that have labels. */
    size_t scored_count;

    /* The measure in hand. */
    const Drover__Metric *options;
    metric_kind kind;
    size_t chain;
} judge;

static const Drover__FilterChain *chain_at(const Drover__Task *task, size_t index) {
    return task->n_filters ? task->filters[index] : NULL;
}

static bool is_gold(const Drover__TaskRow *row, size_t index) {
    for (size_t i = 0; i < row->n_gold; i++)
        if (row->gold[i] == index)
            return true;
    return false;
}

/* ---- Choices ---- */

static double choice_score(const piece *p, size_t row, size_t choice, metric_kind kind) {
    const double *scores = p->answers.loglikelihoods + p->first[row];
    const char *text = p->rows[row]->choices[choice];
    switch (kind) {
    case METRIC_ACC_NORM: return scores[choice] / (double)texts_code_points(text);
    case METRIC_ACC_BYTES: return scores[choice] / (double)strlen(text);
    case METRIC_ACC_MUTUAL_INFO: return scores[choice] - scores[p->rows[row]->n_choices + choice];
    default: return scores[choice];
    }
}

static size_t best_choice(const piece *p, size_t row, metric_kind kind) {
    size_t best = 0;
    for (size_t i = 1; i < p->rows[row]->n_choices; i++)
        best = choice_score(p, row, i, kind) > choice_score(p, row, best, kind) ? i : best;
    return best;
}

static double choice_brier_score(const piece *p, size_t row) {
    const double *scores = p->answers.loglikelihoods + p->first[row];
    double top = scores[p->classes[row].prediction], total = 0, error = 0;
    for (size_t i = 0; i < p->rows[row]->n_choices; i++)
        total += exp(scores[i] - top);
    for (size_t i = 0; i < p->rows[row]->n_choices; i++)
        error += pow(exp(scores[i] - top) / total - is_gold(p->rows[row], i), 2);
    return error;
}

static void choice_terms(const judge *j, size_t index, double *terms) {
    const piece *p = j->p;
    const Drover__TaskRow *row = p->rows[index];
    if (j->kind == METRIC_EXACT_MATCH) {
        for (size_t i = 0; i < row->n_gold; i++)
            terms[0] = fmax(terms[0], p->answers.greedy[p->first[index] + row->gold[i]]);
    } else if (j->kind == METRIC_BRIER_SCORE) {
        terms[0] = choice_brier_score(p, index);
    } else if (measure_is_share(&metric_table[j->kind])) {
        terms[0] = is_gold(row, best_choice(p, index, j->kind));
    } else {
        terms[0] = p->classes[index].label;
        terms[1] = p->classes[index].prediction;
    }
}

/* Of several right choices, the label is the predicted one if that is right. With none it is no choice. */
static void predict_choice(piece *p, size_t index) {
    const Drover__TaskRow *row = p->rows[index];
    size_t best = best_choice(p, index, METRIC_ACC);
    size_t label = is_gold(row, best) ? best : row->n_gold ? row->gold[0] : row->n_choices;
    p->classes[index] = (class_row){.label = row->unlabelled ? CLASSES_UNLABELLED : (int32_t)label,
                                    .prediction = (int32_t)best};
}

/* ---- Log-likelihoods ---- */

double judge_loglikelihood(const piece *p, size_t row) {
    double sum = 0;
    for (size_t i = p->first[row]; i < p->first[row + 1]; i++)
        sum += p->answers.loglikelihoods[i];
    return sum;
}

static void likelihood_terms(const judge *j, size_t row, double *terms) {
    const piece *p = j->p;
    terms[0] = judge_loglikelihood(p, row);
    switch (j->kind) {
    case METRIC_ACC: terms[0] = p->answers.greedy[p->first[row]]; break;
    case METRIC_PERPLEXITY: break;
    case METRIC_WORD_PERPLEXITY: terms[1] = (double)p->rows[row]->words; break;
    case METRIC_LOSS:
        terms[0] = 0 - terms[0];
        for (size_t i = p->first[row]; i < p->first[row + 1]; i++)
            terms[1] += p->answers.graded[i];
        break;
    default: terms[1] = (double)p->rows[row]->bytes; break;
    }
}

/* ---- Replies ---- */

static void predict_reply(judge *j, size_t index) {
    piece *p = j->p;
    const Drover__TaskRow *row = p->rows[index];
    size_t first = p->first[index], count = p->first[index + 1] - first;
    for (size_t chain = 0; chain == 0 || chain < p->task->n_filters; chain++) {
        p->filtered[chain * p->row_count + index] =
            filters_apply(&j->texts, chain_at(p->task, chain), row, p->answers.replies + first, count);
    }
    if (row->n_references)
        p->expected[index] = filters_reference(&j->texts, chain_at(p->task, 0), row->references[0]);
    bool cut = false;
    for (size_t i = first; i < first + count; i++)
        cut |= p->answers.cut[i];
    p->cut += cut;
}

static void reply_terms(judge *j, size_t index, double *terms) {
    const Drover__TaskRow *row = j->p->rows[index];
    const char *answer = j->p->filtered[j->chain * j->p->row_count + index];
    if (j->kind != METRIC_EXACT_MATCH) {
        (void)translation_counts(j->kind, answer ? answer : "", row->references, row->n_references, terms,
                                 &j->texts.error);
        return;
    }
    for (size_t i = 0; i < row->n_references && terms[0] == 0; i++) {
        const char *reference =
            filters_reference(&j->texts, chain_at(j->p->task, j->chain), row->references[i]);
        terms[0] = filters_match(&j->texts, j->options, answer, reference);
    }
}

/* ---- Logits ---- */

static void predict_class(piece *p, size_t index) {
    const Drover__TaskRow *row = p->rows[index];
    class_row *out = &p->classes[index];
    size_t count = p->answers.logit_count;
    *out = (class_row){.label = row->unlabelled || !row->n_gold ? CLASSES_UNLABELLED : (int32_t)row->gold[0],
                       .genre = row->genre};
    classes_judge(piece_logits(p, index), p->logit_classes, count, out);
    /* A stage's loss is the one that its training computes. */
    if (piece_is_from(p, DROVER__TASK_SECTION__TASK_SECTION_STAGE) && count == p->class_count &&
        out->label >= 0 && p->logit_classes[out->label] == (uint32_t)out->label)
        out->loss = -(double)p->answers.log_probs[index * count + (size_t)out->label];
}

static double class_brier_score(const piece *p, size_t row) {
    const float *log_probs = p->answers.log_probs + row * p->answers.logit_count;
    double error = 1; /* The label's (0 - 1)^2, until its probability is found. */
    for (size_t i = 0; i < p->answers.logit_count;) {
        uint32_t class = p->logit_classes[i];
        double probability = 0;
        for (; i < p->answers.logit_count && p->logit_classes[i] == class; i++)
            probability += exp((double)log_probs[i]);
        error += probability * (probability - 2 * ((int32_t) class == p->classes[row].label));
    }
    return error;
}

static void class_terms(const judge *j, size_t index, double *terms) {
    const class_row *row = &j->p->classes[index];
    bool right = row->label == row->prediction;
    switch (j->kind) {
    case METRIC_ACC: terms[0] = right; break;
    case METRIC_BRIER_SCORE: terms[0] = class_brier_score(j->p, index); break;
    case METRIC_LOSS: memcpy(terms, (double[]){row->loss, 1}, 2 * sizeof *terms); break;
    case METRIC_CALIBRATION_ERROR:
        memcpy(terms, (double[]){row->confidence, right}, 2 * sizeof *terms);
        break;
    default: memcpy(terms, (double[]){row->label, row->prediction}, 2 * sizeof *terms); break;
    }
}

bool judge_has_label(const piece *p, size_t row, size_t logit) {
    return is_gold(p->rows[row], p->logit_classes[logit]);
}

/* A label is predicted if its logit is above 0. A row is right only if all its labels are. */
static void multi_label_terms(const judge *j, size_t index, double *terms) {
    const piece *p = j->p;
    const float *logits = piece_logits(p, index);
    double hits = 0, predicted = 0, loss = 0, labels = (double)p->rows[index]->n_gold;
    for (size_t i = 0; j->kind == METRIC_MACRO_F1 && i < p->rows[index]->n_gold; i++)
        terms[p->rows[index]->gold[i]] = 1;
    for (size_t i = 0; i < p->answers.logit_count; i++) {
        bool label = judge_has_label(p, index, i);
        double against = label ? -logits[i] : logits[i];
        loss += fmax(against, 0) + log1p(exp(-fabs(against)));
        predicted += logits[i] > 0;
        hits += label && logits[i] > 0;
        if (j->kind == METRIC_MACRO_F1)
            terms[p->logit_classes[i]] = label + 2 * (logits[i] > 0);
    }
    if (j->kind == METRIC_ACC)
        terms[0] = hits == labels && hits == predicted;
    if (j->kind == METRIC_MICRO_F1)
        memcpy(terms, (double[]){2 * hits, labels + predicted}, 2 * sizeof *terms);
    if (j->kind == METRIC_LOSS)
        memcpy(terms, (double[]){loss, p->answers.logit_count}, 2 * sizeof *terms);
}

static void score_terms(const judge *j, size_t index, double *terms) {
    double label = j->p->rows[index]->score, prediction = piece_logits(j->p, index)[0];
    bool correlates = j->kind == METRIC_PEARSON || j->kind == METRIC_SPEARMAN;
    terms[0] = correlates ? label : (prediction - label) * (prediction - label);
    if (j->kind != METRIC_RMSE)
        terms[1] = correlates ? prediction : 1;
}

/* ---- A piece ---- */

static bool asks_for(const Drover__Task *task, metric_kind kind) {
    for (size_t i = 0; i < task->n_metrics; i++)
        if (metric_find(task->metrics[i]->name) == &metric_table[kind])
            return true;
    return false;
}

/* A submission comes from a peer. */
static bool row_fits(const piece *p, size_t index) {
    const Drover__TaskRow *row = p->rows[index];
    size_t requests = p->first[index + 1] - p->first[index];
    bool choice = p->task->output == OUTPUT(MULTIPLE_CHOICE);
    for (size_t i = 0; i < row->n_gold; i++)
        if (row->gold[i] >= (choice ? row->n_choices : p->task->n_labels))
            return false;
    switch (p->task->output) {
    case OUTPUT(MULTIPLE_CHOICE):
        return p->answers.loglikelihoods && row->n_choices > 0 &&
               requests >= row->n_choices * (asks_for(p->task, METRIC_ACC_MUTUAL_INFO) ? 2 : 1);
    case OUTPUT(LOGLIKELIHOOD): return p->answers.loglikelihoods && requests == 1;
    case OUTPUT(PREFERENCE): return p->answers.loglikelihoods && requests == 2;
    case OUTPUT(LOGLIKELIHOOD_ROLLING): return p->answers.loglikelihoods;
    case OUTPUT(GENERATE_UNTIL): return p->answers.replies && requests > 0;
    default: return p->answers.logits && requests == 1 && (row->genre == 0 || row->genre < p->task->n_genres);
    }
}

static drover_status predict_rows(judge *j, drover_error *err) {
    piece *p = j->p;
    Drover__TaskOutput output = p->task->output;
    j->scored = ARENA_NEW(j->memory, uint32_t, p->row_count);
    if (output == OUTPUT(MULTIPLE_CHOICE) || output == OUTPUT(CLASSIFY))
        p->classes = ARENA_NEW(j->memory, class_row, p->row_count);
    if (output == OUTPUT(GENERATE_UNTIL)) {
        p->filtered = ARENA_NEW(j->memory, const char *, (p->task->n_filters + 1) * p->row_count);
        p->expected = ARENA_NEW(j->memory, const char *, p->row_count);
    }
    TRY(arena_status(j->memory, err));
    for (uint32_t row = 0; row < p->row_count; row++) {
        if (!row_fits(p, row))
            return error_input(err, "row %u does not fit its task", row);
        if (output == OUTPUT(MULTIPLE_CHOICE))
            predict_choice(p, row);
        else if (output == OUTPUT(CLASSIFY))
            predict_class(p, row);
        else if (output == OUTPUT(GENERATE_UNTIL))
            predict_reply(j, row);
        if (p->classes ? p->classes[row].label != CLASSES_UNLABELLED : !p->rows[row]->unlabelled)
            j->scored[j->scored_count++] = row;
    }
    return DROVER_OK;
}

static void row_terms(judge *j, size_t row, double *terms) {
    switch (j->p->task->output) {
    case OUTPUT(MULTIPLE_CHOICE): choice_terms(j, row, terms); break;
    case OUTPUT(GENERATE_UNTIL): reply_terms(j, row, terms); break;
    case OUTPUT(CLASSIFY): class_terms(j, row, terms); break;
    case OUTPUT(MULTI_LABEL): multi_label_terms(j, row, terms); break;
    case OUTPUT(REGRESS): score_terms(j, row, terms); break;
    case OUTPUT(PREFERENCE): preference_terms(j->p, row, j->kind, terms); break;
    default: likelihood_terms(j, row, terms); break;
    }
}

static drover_status add_measure(judge *j, const metric_info *metric, const Drover__Metric *options,
                                 drover_error *err) {
    piece *p = j->p;
    if (!metric || !metric_fits(metric, p->task->output))
        return error_input(err, "the task cannot give the metric '%s'", options->name);
    const Drover__FilterChain *chain = chain_at(p->task, j->chain);
    measure *m = &p->measures[p->measure_count++];
    *m = (measure){.metric = metric,
                   .name = metric->name,
                   .multi_label = p->task->output == OUTPUT(MULTI_LABEL),
                   .count = j->scored_count,
                   .rows = j->scored};
    if (chain && strcmp(chain->name, "none") != 0)
        m->name = arena_printf(j->memory, "%s,%s", metric->name, chain->name);
    m->width = measure_width(metric, m->multi_label);
    m->width = m->width ? m->width : p->class_count;
    m->terms = ARENA_NEW(j->memory, double, m->count * m->width);
    TRY(arena_status(j->memory, err));
    j->kind = metric->kind;
    j->options = options;
    for (size_t i = 0; i < m->count; i++)
        row_terms(j, m->rows[i], m->terms + i * m->width);
    return measure_estimate_value(m) ? DROVER_OK : error_memory(err);
}

static drover_status add_measures(judge *j, drover_error *err) {
    static const Drover__Metric no_options = DROVER__METRIC__INIT;
    const Drover__Task *task = j->p->task;
    size_t chains = task->n_filters ? task->n_filters : 1;
    if (!(j->p->measures = ARENA_NEW(j->memory, measure, chains * (task->n_metrics + METRIC_COUNT))))
        return error_memory(err);
    for (j->chain = 0; j->scored_count > 0 && j->chain < chains; j->chain++) {
        for (size_t i = 0; i < task->n_metrics; i++)
            TRY(add_measure(j, metric_find(task->metrics[i]->name), task->metrics[i], err));
        for (size_t i = 0; task->n_metrics == 0 && i < METRIC_COUNT; i++)
            if (metric_table[i].usual >> task->output & 1)
                TRY(add_measure(j, &metric_table[i], &no_options, err));
    }
    return DROVER_OK;
}

drover_status judge_piece(piece *p, arena *memory, drover_error *err) {
    judge j = {.p = p, .memory = memory, .texts = {.memory = memory}};
    drover_status status = predict_rows(&j, err);
    if (status == DROVER_OK)
        status = add_measures(&j, err);
    TRY(texts_close(&j.texts, err));
    p->judged = status == DROVER_OK;
    return status;
}
