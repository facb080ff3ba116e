#include "coordinator/aggregate/history/record.h"

#include <math.h>
#include <string.h>

#include "coordinator/aggregate/figures.h"
#include "coordinator/aggregate/sweep/rows.h"
#include "proto/codec.h"
#include "proto/command.h"

#define KIND(name) DROVER__HISTORY_FIGURE__KIND__##name
#define BETTER(name) DROVER__HISTORY_FIGURE__BETTER__##name

typedef struct {
    const char *key;
    Drover__HistoryFigure__Kind kind;
    Drover__HistoryFigure__Better better;
} known_figure;

/* The members of a summary's rows that are followed, wherever they are. */
static const known_figure known[] = {
    {"median_s", KIND(TIME), BETTER(LOWER)},           {"first_token_s", KIND(TIME), BETTER(LOWER)},
    {"cpu_s", KIND(CPU_TIME), BETTER(LOWER)},          {"peak_rss_mb", KIND(MEMORY), BETTER(LOWER)},
    {"tokens_per_s", KIND(METRIC), BETTER(HIGHER)},    {"decode_tokens_per_s", KIND(METRIC), BETTER(HIGHER)},
    {"images_per_s", KIND(METRIC), BETTER(HIGHER)},    {"ratio_to_baseline", KIND(METRIC), BETTER(LOWER)},
    {"kl_to_fp32", KIND(SCORE), BETTER(LOWER)},        {"top1_agreement", KIND(SCORE), BETTER(HIGHER)},
    {"gradient_error", KIND(SCORE), BETTER(LOWER)},    {"perplexity", KIND(SCORE), BETTER(LOWER)},
    {"accuracy", KIND(SCORE), BETTER(HIGHER)},         {"macro_f1", KIND(SCORE), BETTER(HIGHER)},
    {"calibration_error", KIND(SCORE), BETTER(LOWER)}, {"loss", KIND(SCORE), BETTER(LOWER)},
    {"train_loss", KIND(SCORE), BETTER(LOWER)},        {"eval_loss", KIND(SCORE), BETTER(LOWER)},
    {"eval_accuracy", KIND(SCORE), BETTER(HIGHER)},    {"exact_match", KIND(SCORE), BETTER(HIGHER)},
};

typedef struct {
    arena *memory;
    const json_t *row;
    buffer subjects, figures; /* of pointers; the figures are those of `row` */
} recorder;

static void add_figure(recorder *r, known_figure what, double value) {
    Drover__HistoryFigure *figure =
        isfinite(value) ? CODEC_NEW(r->memory, HistoryFigure, history_figure) : NULL;
    if (!figure)
        return;
    figure->name = (char *)what.key;
    figure->value = value;
    figure->kind = what.kind;
    figure->better = what.better;
    buffer_append(&r->figures, &figure, sizeof figure);
}

static json_t *add_printed(void *user, const char *name, json_t *number) {
    recorder *r = user;
    const char *way =
        figures_text(json_object_get(json_object_get(r->row, "metric_statistics"), name), "better");
    Drover__HistoryFigure__Better better = !*way                       ? BETTER(NEITHER)
                                           : strcmp(way, "lower") == 0 ? BETTER(LOWER)
                                                                       : BETTER(HIGHER);
    /* One that has the name of a figure of ours goes by its path in the row. */
    const char *prefix = isnan(figures_get(r->row, name)) ? "" : "metrics.";
    add_figure(r, (known_figure){arena_printf(r->memory, "%s%s", prefix, name), KIND(METRIC), better},
               json_as_double(number, NAN));
    return NULL;
}

static json_t *add_score(void *user, const char *name, json_t *number) {
    recorder *r = user;
    /* A split's row has some of its metrics under the keys of release 0.1 too, and they count once. */
    if (!isnan(figures_get(r->row, strcmp(name, "acc") == 0 ? "accuracy" : name)))
        return NULL;
    const json_t *listed = json_object_get(r->row, "lower_is_better");
    bool lower = !listed && (strstr(name, "perplexity") || strstr(name, "loss") ||
                             strstr(name, "bits_per_byte") || strstr(name, "calibration_error"));
    for (size_t i = 0; i < json_array_size(listed); i++)
        lower |= json_is_string(json_array_get(listed, i)) &&
                 strcmp(json_string_value(json_array_get(listed, i)), name) == 0;
    add_figure(
        r, (known_figure){arena_strdup(r->memory, name), KIND(SCORE), lower ? BETTER(LOWER) : BETTER(HIGHER)},
        json_as_double(number, NAN));
    return NULL;
}

static void *keep_pointers(arena *memory, buffer *pointers, size_t *count) {
    void *kept = arena_copy(memory, buffer_text(pointers), pointers->size);
    *count = kept ? BUFFER_COUNT(pointers, void *) : 0;
    memory->failed |= pointers->failed;
    buffer_free(pointers);
    return kept;
}

/* A score on other rows is another figure, so their count is part of the name. */
static void write_name(const char *section, const json_t *row, buffer *out) {
    if (strcmp(section, "sweep") == 0) {
        sweep_rows_write_name(row, true, out);
    } else if (strcmp(section, "stages") == 0) {
        buffer_printf(out, "stage %s", figures_text(row, "name"));
    } else {
        buffer_printf(out, "%s on %s %s", figures_text(row, "target"),
                      json_get_text(row, "task", figures_text(row, "split")), figures_text(row, "precision"));
        if (!isnan(figures_get(row, "rows")))
            buffer_printf(out, " rows=%.0f", figures_get(row, "rows"));
    }
}

static void add_row(recorder *r, const char *variant, const char *section, const json_t *row) {
    bool of_sweep = strcmp(section, "sweep") == 0;
    Drover__HistorySubject *subject = CODEC_NEW(r->memory, HistorySubject, history_subject);
    if (!subject || (of_sweep && json_get_text(row, "error", NULL)))
        return;
    r->row = row;
    for (size_t i = 0; i < ARRAY_COUNT(known); i++)
        add_figure(r, known[i], figures_get(row, known[i].key));
    command_each_number(json_object_get(row, "metrics"), of_sweep ? add_printed : add_score, r);
    subject->figures = keep_pointers(r->memory, &r->figures, &subject->n_figures);

    buffer name = {0};
    buffer_printf(&name, "%s%s", variant, *variant ? ": " : "");
    write_name(section, row, &name);
    subject->name = arena_strdup(r->memory, buffer_text(&name));
    subject->worker = arena_strdup(r->memory, of_sweep ? figures_text(row, "worker") : "");
    subject->cpu = arena_strdup(r->memory, of_sweep ? figures_text(row, "cpu") : "");
    r->memory->failed |= name.failed;
    buffer_free(&name);
    if (subject->n_figures > 0)
        buffer_append(&r->subjects, &subject, sizeof subject);
}

drover_status history_record_add(Drover__HistoryRun *run, const json_t *summary, arena *memory,
                                 drover_error *err) {
    static const char *const sections[] = {"sweep", "stages", "validation", "evaluation"};
    const json_t *git = json_object_get(summary, "git");
    run->name = arena_strdup(memory, figures_text(summary, "name"));
    run->status = arena_strdup(memory, figures_text(summary, "status"));
    run->git_commit = arena_strdup(memory, figures_text(git, "commit"));
    run->git_tag = arena_strdup(memory, figures_text(git, "tag"));
    run->git_dirty = json_is_true(json_object_get(git, "dirty"));

    recorder r = {.memory = memory};
    if (run->n_subjects > 0)
        buffer_append(&r.subjects, run->subjects, run->n_subjects * sizeof *run->subjects);
    for (size_t i = 0; i < ARRAY_COUNT(sections); i++) {
        const json_t *rows = json_object_get(summary, sections[i]);
        for (size_t j = 0; j < json_array_size(rows); j++)
            add_row(&r, figures_text(summary, "variant"), sections[i], json_array_get(rows, j));
    }
    run->subjects = keep_pointers(memory, &r.subjects, &run->n_subjects);
    return arena_status(memory, err);
}
