#include "coordinator/aggregate/sweep/advice.h"

#include <math.h>
#include <string.h>

#include "common/text.h"
#include "coordinator/aggregate/figures.h"
#include "coordinator/aggregate/sweep/rows.h"

static const char *const case_keys[] = {"workload", "model", "batch_size", "sequence_length", "cpu"};
static const char *const setting_keys[] = {"worker",  "backend",  "precision",
                                           "threads", "median_s", "speedup_vs_fp32"};

static bool same(const json_t *a, const json_t *b, const char *key) {
    return json_equal(json_object_get(a, key), json_object_get(b, key));
}

static bool same_case(const json_t *a, const json_t *b, bool by_worker) {
    for (size_t i = 0; i < ARRAY_COUNT(case_keys); i++)
        if (!same(a, b, case_keys[i]))
            return false;
    return !by_worker || same(a, b, "worker");
}

static bool varies(const json_t *group, const char *key) {
    for (size_t i = 1; i < json_array_size(group); i++)
        if (!same(json_array_get(group, 0), json_array_get(group, i), key))
            return true;
    return false;
}

static bool is_fp32(const json_t *row) {
    return strcmp(figures_text(row, "precision"), "fp32") == 0;
}

static void write_case(const json_t *row, bool by_worker, buffer *out) {
    const char *model = figures_text(row, "model");
    buffer_printf(out, "%s%s%s (batch %.0f", figures_text(row, "workload"), *model ? " with " : "", model,
                  figures_get(row, "batch_size"));
    if (!isnan(figures_get(row, "sequence_length")))
        buffer_printf(out, ", length %.0f", figures_get(row, "sequence_length"));
    buffer_printf(out, ") on %s", figures_text(row, by_worker ? "worker" : "cpu"));
}

/* Names only what differs within the group. */
static void write_setting(const json_t *group, const json_t *row, buffer *out) {
    buffer_append_text(out, figures_text(row, "precision"));
    if (varies(group, "backend"))
        buffer_printf(out, " on %s", figures_text(row, "backend"));
    if (varies(group, "threads")) {
        double threads = figures_get(row, "threads");
        buffer_printf(out, " with %.0f thread%s", threads, threads == 1 ? "" : "s");
    }
}

static void write_ratio(const json_t *row, buffer *out) {
    double speedup = figures_get(row, "speedup_vs_fp32");
    if (isnan(speedup)) {
        buffer_append_text(out, "did not finish the work");
        return;
    }
    bool slower = speedup < 1;
    buffer_printf(out, slower ? "takes %.2f times as long as fp32" : "is %.2f times as fast as fp32",
                  slower ? 1 / speedup : speedup);
    const json_t *interval = json_object_get(row, "speedup_ci95");
    double low = json_number_value(json_array_get(interval, 0));
    double high = json_number_value(json_array_get(interval, 1));
    if (!json_is_array(interval))
        buffer_append_text(out, " (timed once)");
    else if (strcmp(figures_text(row, "verdict"), SWEEP_NOISE) == 0)
        buffer_append_text(out, " (within the noise)");
    else
        buffer_printf(out, " (%.2f to %.2f)", slower ? 1 / high : low, slower ? 1 / low : high);
}

static json_t *take_text(buffer *text) {
    json_t *value = text->failed ? NULL : json_from_text(text->data);
    buffer_free(text);
    return value;
}

static json_t *ratios(const json_t *group, bool by_worker) {
    buffer text = {0};
    for (size_t i = 0; i < json_array_size(group); i++) {
        const json_t *row = json_array_get(group, i);
        if (is_fp32(row))
            continue;
        bool first = text.size == 0;
        if (first) {
            buffer_append_text(&text, "In ");
            write_case(row, by_worker, &text);
        }
        buffer_append_text(&text, first ? ", " : "; ");
        write_setting(group, row, &text);
        buffer_append_byte(&text, ' ');
        write_ratio(row, &text);
    }
    buffer_append(&text, ".", text.size > 0);
    return text.size || text.failed ? take_text(&text) : json_null();
}

/* NULL if there is none. */
static const json_t *fastest(const json_t *group, bool within_bounds) {
    const json_t *best = NULL;
    for (size_t i = 0; i < json_array_size(group); i++) {
        const json_t *row = json_array_get(group, i);
        if (json_is_true(json_object_get(row, "within_bounds")) == within_bounds &&
            !isnan(figures_get(row, "speedup_vs_fp32")) &&
            (!best || figures_get(row, "median_s") < figures_get(best, "median_s")))
            best = row;
    }
    return best;
}

static void write_choice(const json_t *group, const json_t *best, buffer *out) {
    char duration[TEXT_NUMBER_BYTES];
    buffer_append_text(out, ", use ");
    write_setting(group, best, out);
    buffer_printf(out, ": at %s a round it is the fastest setting within the quality bounds",
                  text_from_duration(figures_get(best, "median_s"), duration));
    if (is_fp32(best))
        return;
    buffer_append_text(out, ", and ");
    write_ratio(best, out);
    if (!isnan(figures_get(best, "kl_to_fp32")))
        buffer_printf(out, ", at a KL divergence of %.2g", figures_get(best, "kl_to_fp32"));
    if (strcmp(figures_text(best, "verdict"), SWEEP_NOISE) == 0)
        buffer_append_text(out, "; fp32 may be as fast, and more repeats would tell");
}

static json_t *sentence(const json_t *group, const json_t *best, bool by_worker) {
    buffer text = {0};
    buffer_append_text(&text, "For ");
    write_case(json_array_get(group, 0), by_worker, &text);
    if (best)
        write_choice(group, best, &text);
    else
        buffer_append_text(&text, ", no setting is within the quality bounds");
    buffer_append_byte(&text, '.');
    const json_t *refused = fastest(group, false);
    if (refused && (!best || figures_get(refused, "median_s") < figures_get(best, "median_s"))) {
        buffer_append_text(&text, " The fastest of all is ");
        write_setting(group, refused, &text);
        buffer_printf(&text, ", but %s.", figures_text(refused, "bound_missed"));
    }
    return take_text(&text);
}

static json_t *advise_group(const json_t *group, bool by_worker) {
    const json_t *first = json_array_get(group, 0);
    const json_t *best = fastest(group, true);
    json_t *advice = json_object();
    for (size_t i = 0; i < ARRAY_COUNT(case_keys); i++)
        figures_set(&advice, case_keys[i], json_incref(json_object_get(first, case_keys[i])));
    for (size_t i = 0; i < ARRAY_COUNT(setting_keys); i++) {
        figures_set(&advice, setting_keys[i],
                    best ? json_incref(json_object_get(best, setting_keys[i])) : json_null());
    }
    figures_set(&advice, "ratios", ratios(group, by_worker));
    figures_set(&advice, "sentence", sentence(group, best, by_worker));
    return advice;
}

static json_t *group_rows(const json_t *rows, bool by_worker) {
    json_t *groups = json_array();
    for (size_t i = 0; groups && i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        json_t *group = NULL;
        for (size_t j = json_array_size(groups); !group && j > 0; j--) {
            json_t *other = json_array_get(groups, j - 1);
            group = same_case(row, json_array_get(other, 0), by_worker) ? other : NULL;
        }
        if (group ? json_array_append(group, row) : json_array_append_new(groups, json_pack("[O]", row))) {
            json_decref(groups);
            return NULL;
        }
    }
    return groups;
}

json_t *sweep_advise(const json_t *rows, bool by_worker) {
    json_t *groups = group_rows(rows, by_worker);
    json_t *advice = groups ? json_array() : NULL;
    for (size_t i = 0; i < json_array_size(groups); i++)
        figures_append(&advice, advise_group(json_array_get(groups, i), by_worker));
    json_decref(groups);
    return advice;
}
