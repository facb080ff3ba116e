#include "cli/commands/history/tables.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "cli/output/sweep.h"
#include "common/text.h"
#include "coordinator/aggregate/figures.h"

#define MOST_PRINTED 200
#define MOST_IN_MARKDOWN 50
#define MARKDOWN_CELL_BYTES 120
#define TREND_RUNS 20

enum { FIGURE, SUBJECT, MACHINE, TREND, LATEST, BEFORE, CHANGE, AT, VERDICT, COLUMNS };

/* A series and its last shift. A cell that does not apply is empty. */
typedef struct {
    const char *cells[COLUMNS];
    char trend[3 * TREND_RUNS + 1], numbers[3][TEXT_NUMBER_BYTES];
} series_row;

/* A bar for each of the latest runs. The scale spans at least a fifth of the level, so that noise looks
 * small. */
static void draw_trend(const json_t *values, char *out) {
    static const char *const bars[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    size_t count = json_array_size(values), first = count > TREND_RUNS ? count - TREND_RUNS : 0;
    double low = INFINITY, high = -INFINITY;
    for (size_t i = first; i < count; i++) {
        low = fmin(low, json_as_double(json_array_get(values, i), NAN));
        high = fmax(high, json_as_double(json_array_get(values, i), NAN));
    }
    double span = fmax(high - low, fabs(high) / 5);
    for (size_t i = first; i < count; i++) {
        double value = json_as_double(json_array_get(values, i), NAN), height = (value - low) / span;
        out = stpcpy(out, isnan(value) ? "·" : bars[height > 0 ? lround(height * 7) : 0]);
    }
}

static const char *number(double value, const char *format, char text[TEXT_NUMBER_BYTES]) {
    if (!isfinite(value))
        return "";
    snprintf(text, TEXT_NUMBER_BYTES,
             format                                     ? format
             : fabs(value) >= 1e4 && fabs(value) < 1e15 ? "%.0f"
                                                        : "%.4g",
             value);
    return text;
}

static void fill_row(const json_t *series, series_row *row) {
    const json_t *shifts = json_object_get(series, "shifts"),
                 *last = json_array_get(shifts, json_array_size(shifts) - 1);
    row->trend[0] = '\0';
    draw_trend(json_object_get(series, "values"), row->trend);
    row->cells[FIGURE] = figures_text(series, "figure");
    row->cells[SUBJECT] = figures_text(series, "subject");
    row->cells[MACHINE] = figures_text(series, "machine");
    row->cells[TREND] = row->trend;
    row->cells[LATEST] = number(figures_get(series, "latest"), NULL, row->numbers[0]);
    row->cells[BEFORE] = number(figures_get(last, "before"), NULL, row->numbers[1]);
    row->cells[CHANGE] = number(100 * figures_get(last, "change"), "%+.1f%%", row->numbers[2]);
    row->cells[AT] = figures_text(last, "label");
    const char *verdict = figures_text(last, "verdict");
    row->cells[VERDICT] = json_is_true(json_object_get(series, "regression")) ? "REGRESSION"
                          : strcmp(verdict, "regression") == 0                ? "past regression"
                                                                              : verdict;
}

/* Visits up to `most` series: regressions, then others that shifted, then the rest. Returns how many are
 * left. */
static size_t each_row(const json_t *history, size_t most, void (*visit)(void *user, const series_row *row),
                       void *user) {
    const json_t *all = json_object_get(history, "series");
    size_t visited = 0;
    for (int rank = 2; rank >= 0; rank--) {
        for (size_t i = 0; i < json_array_size(all) && visited < most; i++) {
            const json_t *series = json_array_get(all, i);
            if (json_is_true(json_object_get(series, "regression")) +
                    (json_array_size(json_object_get(series, "shifts")) > 0) !=
                rank)
                continue;
            series_row row;
            fill_row(series, &row);
            visit(user, &row);
            visited++;
        }
    }
    return json_array_size(all) - visited;
}

/* Our own words and numbers only. */
static void write_outcome(const json_t *history, buffer *out) {
    size_t runs = json_array_size(json_object_get(history, "runs")),
           series = json_array_size(json_object_get(history, "series"));
    json_int_t regressions = json_get_integer(history, "regressions", 0);
    if (regressions > 0)
        buffer_printf(out, "%lld regression%s", (long long)regressions, regressions == 1 ? "" : "s");
    else
        buffer_append_text(out, "No regression");
    buffer_printf(out, " in %zu figure%s over %zu run%s.%s", series, series == 1 ? "" : "s", runs,
                  runs == 1 ? "" : "s", runs < 5 ? " So few runs show only a large shift." : "");
}

static const char *label_of_run(const json_t *history, bool last) {
    const json_t *runs = json_object_get(history, "runs");
    return figures_text(json_array_get(runs, last ? json_array_size(runs) - 1 : 0), "label");
}

static void add_to_table(void *table, const series_row *row) {
    for (size_t i = 0; i < COLUMNS; i++)
        sweep_cell_text(table, row->cells[i]);
}

drover_status history_print(const json_t *history, drover_error *err) {
    output_line("%s, from %s to %s", figures_text(history, "name"), label_of_run(history, false),
                label_of_run(history, true));
    output_printf("\n");
    output_table table;
    output_table_begin(&table, "figure|of|machine|trend|>latest|>before|>shift|at|verdict");
    size_t left = each_row(history, MOST_PRINTED, add_to_table, &table);
    TRY(output_table_end(&table, err));
    if (left > 0)
        output_printf("and %zu more; see --filter, --json and --html\n", left);
    buffer outcome = {0};
    write_outcome(history, &outcome);
    output_printf("\n%s\n", buffer_text(&outcome));
    buffer_free(&outcome);
    return DROVER_OK;
}

/* In a code span nothing is markup, a link or a mention. Only a backtick could end it, and a bar the cell. */
static void append_code(buffer *out, const char *text) {
    size_t length = text_utf8_prefix(text, strnlen(text, MARKDOWN_CELL_BYTES));
    buffer plain = {0};
    text_append_terminal(&plain, text, length, false);
    buffer_append(out, "`", plain.size > 0);
    for (const char *c = buffer_text(&plain); *c; c++)
        if (*c == '`' || *c == '|' || *c == '<')
            buffer_printf(out, "\\x%02x", *c);
        else
            buffer_append_byte(out, *c);
    buffer_printf(out, "%s%s", text[length] ? "..." : "", plain.size > 0 ? "`" : "");
    out->failed |= plain.failed;
    buffer_free(&plain);
}

static void add_to_markdown(void *out, const series_row *row) {
    for (size_t i = 0; i < COLUMNS; i++) {
        buffer_append_text(out, "| ");
        if (i <= MACHINE || i == AT)
            append_code(out, row->cells[i]);
        else
            buffer_printf(out, i == VERDICT && isupper((unsigned char)row->cells[i][0]) ? "**%s**" : "%s",
                          row->cells[i]);
        buffer_append_byte(out, ' ');
    }
    buffer_append_text(out, "|\n");
}

void history_write_markdown(const json_t *history, buffer *out) {
    buffer_append_text(out, "### History of ");
    append_code(out, figures_text(history, "name"));
    buffer_append_text(out, "\n\n");
    write_outcome(history, out);
    buffer_append_text(out, " The latest is ");
    append_code(out, label_of_run(history, true));
    buffer_append_text(out,
                       ".\n\n| Figure | Of | Machine | Trend | Latest | Before | Shift | At | Verdict |\n"
                       "|---|---|---|---|--:|--:|--:|---|---|\n");
    size_t left = each_row(history, MOST_IN_MARKDOWN, add_to_markdown, out);
    if (left > 0)
        buffer_printf(out, "\n%zu more are not shown.\n", left);
}
