#include "coordinator/aggregate/history/history.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "assets/history.html.h"
#include "assets/history.js.h"
#include "common/page.h"
#include "common/table.h"
#include "common/text.h"
#include "coordinator/aggregate/figures.h"
#include "coordinator/aggregate/history/shifts.h"

#define MAX_VALUES 10000000 /* series times runs */

/* The least change of each kind that means anything. CPU time may be counted in ticks. */
static const double resolutions[] = {[DROVER__HISTORY_FIGURE__KIND__TIME] = 1e-4,
                                     [DROVER__HISTORY_FIGURE__KIND__CPU_TIME] = 0.02,
                                     [DROVER__HISTORY_FIGURE__KIND__MEMORY] = 4,
                                     [DROVER__HISTORY_FIGURE__KIND__SCORE] = 1e-6};

typedef struct {
    const char *subject, *machine;
    const Drover__HistoryFigure *figure; /* the latest */
    double *values;                      /* the mean in each run; NaN if it has none */
    size_t last_run, last_count;         /* of values in that run */
} series;

/* How one subject was spread over the workers of one CPU model. */
typedef struct {
    size_t workers, measurements;
} spread;

typedef struct {
    Drover__HistoryRun *const *runs;
    size_t run_count;
    const history_options *options;
    arena memory;
    buffer key;
    text_table spread_keys, worker_keys, series_keys;
    buffer spreads, series; /* numbered as their keys */
    bool failed;
} builder;

/* ---- Series ---- */

/* The item with this key, which is new and zeroed if the key is. NULL if memory runs out. */
static void *item_of(builder *b, text_table *keys, buffer *items, size_t size, const char *const parts[3]) {
    buffer_resize(&b->key, 0);
    for (size_t i = 0; i < 3; i++)
        buffer_append(&b->key, parts[i], strlen(parts[i]) + 1);
    uint32_t number = b->key.failed ? TABLE_NONE : text_table_add(keys, b->key.data, b->key.size);
    b->failed |= number == TABLE_NONE || (items && number == items->size / size && !buffer_push(items, size));
    return b->failed || !items ? NULL : items->data + number * size;
}

static spread *spread_of(builder *b, const Drover__HistorySubject *subject) {
    return item_of(b, &b->spread_keys, &b->spreads, sizeof(spread),
                   (const char *[]){subject->name, subject->cpu, ""});
}

static void note_worker(builder *b, const Drover__HistorySubject *subject) {
    size_t known = text_table_count(&b->worker_keys);
    item_of(b, &b->worker_keys, NULL, 0, (const char *[]){subject->name, subject->cpu, subject->worker});
    spread *s = spread_of(b, subject);
    if (!s)
        return;
    s->workers += text_table_count(&b->worker_keys) - known;
    s->measurements++;
}

/* Workers whose names change from run to run, as under Slurm, have no history of their own. Their CPU model
 * has. */
static const char *machine_of(builder *b, const Drover__HistorySubject *subject) {
    const spread *s = spread_of(b, subject);
    bool transient = s && b->run_count > 2 && s->workers > 2 && 2 * s->workers > s->measurements;
    bool by_cpu = b->options->by == HISTORY_BY_CPU || (b->options->by == HISTORY_BY_EITHER && transient);
    return by_cpu || !*subject->worker ? subject->cpu : subject->worker;
}

static void add_subject(builder *b, size_t run, const Drover__HistorySubject *subject) {
    const char *machine = machine_of(b, subject), *filter = b->options->filter;
    for (size_t i = 0;
         i < subject->n_figures && BUFFER_COUNT(&b->series, series) * b->run_count <= MAX_VALUES; i++) {
        const Drover__HistoryFigure *figure = subject->figures[i];
        if (!isfinite(figure->value) || (filter && !strstr(figure->name, filter) &&
                                         !strstr(subject->name, filter) && !strstr(machine, filter)))
            continue;
        series *s = item_of(b, &b->series_keys, &b->series, sizeof *s,
                            (const char *[]){subject->name, machine, figure->name});
        if (s && !s->values && (s->values = ARENA_NEW(&b->memory, double, b->run_count)))
            for (size_t j = 0; j < b->run_count; j++)
                s->values[j] = NAN;
        if (!s || !s->values)
            return;
        size_t count = s->last_run == run ? s->last_count + 1 : 1;
        double mean =
            count == 1 ? figure->value : s->values[run] + (figure->value - s->values[run]) / (double)count;
        *s = (series){subject->name, machine, figure, s->values, run, count};
        s->values[run] = mean;
    }
}

static measured_series *measure(builder *b) {
    size_t count = BUFFER_COUNT(&b->series, series);
    measured_series *all = ARENA_NEW(&b->memory, measured_series, count);
    for (size_t i = 0; all && i < count; i++) {
        const series *s = &BUFFER_ITEMS(&b->series, series)[i];
        double *values = ARENA_NEW(&b->memory, double, b->run_count);
        bool score = s->figure->kind == DROVER__HISTORY_FIGURE__KIND__SCORE;
        all[i] = (measured_series){.values = values,
                                   .family = s->figure->kind,
                                   .threshold = b->options->has_threshold ? b->options->threshold
                                                : score                   ? 0
                                                                          : HISTORY_THRESHOLD,
                                   .resolution = resolutions[s->figure->kind]};
        for (size_t run = 0; values && run < b->run_count; run++)
            if (isfinite(s->values[run]))
                values[all[i].count++] = s->values[run];
    }
    return b->memory.failed ? NULL : all;
}

/* ---- JSON ---- */

static json_t *text_or_null(const char *text) {
    return json_from_text(*text ? text : NULL);
}

/* "run 12 (v1.2)", or a folder's name in place of the run. */
static json_t *label_of(const Drover__HistoryRun *run) {
    buffer text = {0};
    if (*run->folder)
        buffer_append_text(&text, run->folder);
    else
        buffer_printf(&text, "run %" PRIu64, run->run);
    if (*run->git_tag || *run->git_commit) {
        buffer_printf(&text, " (%.*s%s)", *run->git_tag ? 100 : 10,
                      *run->git_tag ? run->git_tag : run->git_commit, run->git_dirty ? ", modified" : "");
    }
    json_t *label = text.failed ? NULL : json_from_text(text.data);
    buffer_free(&text);
    return label;
}

static json_t *run_json(const Drover__HistoryRun *run) {
    json_t *git = !*run->git_commit && !*run->git_tag
                      ? json_null()
                      : json_pack("{so so sb}", "commit", text_or_null(run->git_commit), "tag",
                                  text_or_null(run->git_tag), "dirty", run->git_dirty);
    return json_pack("{so so so so so so}", "label", label_of(run), "run",
                     run->run ? figures_count(run->run) : json_null(), "folder", text_or_null(run->folder),
                     "status", json_from_text(run->status), "submitted_unix_ms",
                     run->submitted_unix_ms ? figures_count(run->submitted_unix_ms) : json_null(), "git",
                     git);
}

static size_t run_of_value(const series *s, size_t index) {
    size_t run = 0;
    while (!isfinite(s->values[run]) || index-- > 0)
        run++;
    return run;
}

static json_t *series_json(const builder *b, const series *s, const measured_series *measured,
                           size_t latest_run) {
    static const char *const ways[] = {NULL, "higher", "lower"};
    json_t *values = json_array(), *shifts = json_array();
    for (size_t run = 0; run < b->run_count; run++)
        figures_append(&values, json_from_double(s->values[run]));
    bool regression = false;
    for (size_t i = 0; i < measured->shift_count; i++) {
        const series_shift *shift = &measured->shifts[i];
        const char *way = ways[s->figure->better];
        bool worse = way && (shift->after > shift->before) ==
                                (s->figure->better == DROVER__HISTORY_FIGURE__BETTER__LOWER);
        size_t run = run_of_value(s, shift->at);
        figures_append(&shifts,
                       json_pack("{so so so so so so ss}", "index", figures_count(run), "label",
                                 label_of(b->runs[run]), "before", json_from_double(shift->before), "after",
                                 json_from_double(shift->after), "change",
                                 json_from_double((shift->after - shift->before) / fabs(shift->before)), "p",
                                 json_from_double(shift->p), "verdict",
                                 worse ? "regression"
                                 : way ? "improvement"
                                       : "change"));
        regression = worse && s->last_run == latest_run &&
                     (!b->options->recent || run + b->options->recent >= b->run_count);
    }
    return json_pack("{so so so ss? so so so sb}", "subject", json_from_text(s->subject), "figure",
                     json_from_text(s->figure->name), "machine", text_or_null(s->machine), "better",
                     ways[s->figure->better], "latest", json_from_double(s->values[s->last_run]), "values",
                     values, "shifts", shifts, "regression", regression);
}

static json_t *history_json(const builder *b, const measured_series *measured) {
    json_t *runs = json_array(), *list = json_array();
    size_t latest_run = 0, regressions = 0;
    for (size_t run = 0; run < b->run_count; run++) {
        figures_append(&runs, run_json(b->runs[run]));
        latest_run = b->runs[run]->n_subjects > 0 ? run : latest_run;
    }
    for (size_t i = 0; i < BUFFER_COUNT(&b->series, series); i++) {
        json_t *entry = series_json(b, &BUFFER_ITEMS(&b->series, series)[i], &measured[i], latest_run);
        regressions += json_is_true(json_object_get(entry, "regression"));
        figures_append(&list, entry);
    }
    return json_pack("{si so so so so}", "format", 1, "name", json_from_text(b->runs[b->run_count - 1]->name),
                     "regressions", figures_count(regressions), "runs", runs, "series", list);
}

static drover_status build(builder *b, json_t **history, drover_error *err) {
    for (size_t run = 0; run < b->run_count; run++)
        for (size_t i = 0; i < b->runs[run]->n_subjects; i++)
            note_worker(b, b->runs[run]->subjects[i]);
    for (size_t run = 0; run < b->run_count; run++)
        for (size_t i = 0; i < b->runs[run]->n_subjects; i++)
            add_subject(b, run, b->runs[run]->subjects[i]);
    if (BUFFER_COUNT(&b->series, series) * b->run_count > MAX_VALUES)
        return error_input(err,
                           "this history has over 10 million values; take fewer with --last or --filter");
    measured_series *measured = b->failed || b->memory.failed ? NULL : measure(b);
    if (!measured)
        return error_memory(err);
    TRY(shifts_find(measured, BUFFER_COUNT(&b->series, series), &b->memory, err));
    return (*history = history_json(b, measured)) ? DROVER_OK : error_memory(err);
}

drover_status history_make(Drover__HistoryRun *const *runs, size_t count, const history_options *options,
                           json_t **history, drover_error *err) {
    *history = NULL;
    builder b = {.runs = runs, .run_count = count, .options = options};
    drover_status status = build(&b, history, err);
    text_table_free(&b.spread_keys);
    text_table_free(&b.worker_keys);
    text_table_free(&b.series_keys);
    buffer_free(&b.key);
    buffer_free(&b.spreads);
    buffer_free(&b.series);
    arena_free(&b.memory);
    return status;
}

void history_write_page(const json_t *history, buffer *out) {
    buffer title = {0}, data = {0};
    text_append_html(&title, figures_text(history, "name"));
    page_append_json(&data, history);
    page_fill(
        out, asset_history_html,
        (const page_slot[]){
            {"title", buffer_text(&title)}, {"data", buffer_text(&data)}, {"script", asset_history_js}, {0}});
    out->failed |= title.failed || data.failed;
    buffer_free(&title);
    buffer_free(&data);
}
