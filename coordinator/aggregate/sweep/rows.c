#include "coordinator/aggregate/sweep/rows.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/arena.h"
#include "common/text.h"
#include "coordinator/aggregate/figures.h"
#include "proto/codec.h"
#include "proto/names.h"

/* clang-format off */
static const char *const columns[] = {
    "workload", "model", "backend", "precision", "threads", "batch_size", "sequence_length",
    "worker", "cpu", "kernel",
    "median_s", "min_s", "max_s", "tokens_per_s", "speedup_vs_fp32", "peak_rss_mb",
    "kl_to_fp32", "top1_agreement", "parameters", "metrics",
    "speedup_ci95", "verdict", "images_per_s", "first_token_s", "decode_tokens_per_s", "load_s",
    "work_per_round", "input_sha256", "times_s",
    "resolved_precision", "storage", "arithmetic", "accumulator", "activations", "kernel_detail",
    "perplexity", "perplexity_increase", "accuracy", "loss", "loss_drift", "non_finite", "predictions",
    "first_layer_over_tolerance", "layer_errors", "within_bounds", "bound_missed", "reply", "output",
    "cpu_s", "exit_status", "status", "error", "outputs", "machine",
    "baseline", "ratio_to_baseline", "ratio_ci95", "regression", "statistics", "metric_statistics",
    "gradient_error",
};
/* clang-format on */

json_t *sweep_rows_blank(void) {
    json_t *row = json_object();
    for (size_t i = 0; i < ARRAY_COUNT(columns); i++)
        figures_set(&row, columns[i], json_null());
    return row;
}

void sweep_rows_set_machine(json_t **row, const json_t *record) {
    json_t *machine = json_object_get(record, "machine");
    figures_set(row, "worker", json_string(figures_text(record, "worker")));
    figures_set(row, "cpu", json_string(figures_text(record, "cpu")));
    figures_set(row, "machine", json_is_object(machine) ? json_incref(machine) : json_null());
}

static int compare_texts(const void *left, const void *right) {
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static void write_parameters(const json_t *parameters, bool sorted, buffer *out) {
    buffer names = {0};
    for (void *at = json_object_iter((json_t *)parameters); at;
         at = json_object_iter_next((json_t *)parameters, at))
        buffer_append(&names, &(const char *){json_object_iter_key(at)}, sizeof(char *));
    size_t count = BUFFER_COUNT(&names, char *);
    if (sorted && count > 1)
        qsort(names.data, count, sizeof(char *), compare_texts);
    for (size_t i = 0; i < count; i++) {
        const char *name = BUFFER_ITEMS(&names, const char *)[i];
        const json_t *value = json_object_get(parameters, name);
        const char *text = json_string_value(value);
        buffer_printf(out, " %s=", name);
        /* Text is quoted unless it is a word, so that 1 and "1" differ. */
        if (text && text_is_name(text) && isalpha((unsigned char)*text))
            buffer_append_text(out, text);
        else
            json_write(out, value, 0);
    }
    out->failed |= names.failed;
    buffer_free(&names);
}

void sweep_rows_write_name(const json_t *row, bool canonical, buffer *out) {
    static const char *const words[] = {"model", "precision", "backend"};
    static const char *const counts[][2] = {
        {"threads", "threads"}, {"batch_size", "batch"}, {"sequence_length", "length"}};
    buffer_append_text(out, figures_text(row, "workload"));
    for (size_t i = 0; i < ARRAY_COUNT(words); i++)
        if (*figures_text(row, words[i]))
            buffer_printf(out, " %s", figures_text(row, words[i]));
    for (size_t i = 0; i < ARRAY_COUNT(counts); i++)
        if (!isnan(figures_get(row, counts[i][0])))
            buffer_printf(out, " %s=%.0f", counts[i][1], figures_get(row, counts[i][0]));
    write_parameters(json_object_get(row, "parameters"), canonical, out);
}

/* What one setting's rounds add up to. Times are those after the warm-up; losses are of every update. */
typedef struct {
    const json_t *trial;
    size_t repeats;
    double *seconds;
    double median_s, min_s, max_s, first_token_s;
    double units, peak_rss_mb;
    uint64_t non_finite;
    json_t *losses;
} measured;

static drover_status measure(const json_t *trial, const Drover__SweepRounds *asked, arena *memory,
                             measured *m, drover_error *err) {
    const json_t *rounds = json_object_get(trial, "rounds");
    size_t count = asked->repeats;
    if (count == 0 || json_array_size(rounds) != asked->warmup + count ||
        !json_is_object(json_object_get(trial, "setup")) ||
        !json_is_object(json_object_get(trial, "quality")) ||
        !json_is_object(json_object_get(trial, "details")))
        return error_input(err, "a setting's timings are incomplete");
    *m = (measured){.trial = trial, .repeats = count, .losses = json_array()};
    m->seconds = ARENA_NEW(memory, double, count);
    double *first_tokens = ARENA_NEW(memory, double, count);
    if (!m->seconds || !first_tokens)
        return error_memory(err);
    for (size_t i = 0; i < json_array_size(rounds); i++) {
        const json_t *round = json_array_get(rounds, i);
        json_t *losses = json_object_get(round, "losses");
        if (!(figures_get(round, "seconds") > 0) || !json_is_array(losses))
            return error_input(err, "a round's timing is malformed");
        if (json_array_extend(m->losses, losses) != 0)
            return error_memory(err);
        m->non_finite += (uint64_t)json_get_integer(round, "non_finite", 0);
        m->units = figures_get(round, "units");
        m->peak_rss_mb = figures_get(round, "peak_rss_mb");
        if (i >= asked->warmup) {
            m->seconds[i - asked->warmup] = figures_get(round, "seconds");
            first_tokens[i - asked->warmup] = json_get_double(round, "first_token_s", 0);
        }
    }
    double *sorted = arena_copy(memory, m->seconds, count * sizeof *sorted);
    if (!sorted)
        return error_memory(err);
    m->median_s = statistics_median(sorted, count);
    m->min_s = sorted[0];
    m->max_s = sorted[count - 1];
    m->first_token_s = statistics_median(first_tokens, count);
    return DROVER_OK;
}

static void set_number(json_t **row, const char *key, double value) {
    figures_set(row, key, json_from_double(value));
}

static void set_speed(json_t **row, const measured *m, const char *unit, uint32_t batch_size) {
    json_t *times = json_array();
    for (size_t i = 0; i < m->repeats; i++)
        figures_append(&times, json_real(m->seconds[i]));
    figures_set(row, "times_s", times);
    set_number(row, "median_s", m->median_s);
    set_number(row, "min_s", m->min_s);
    set_number(row, "max_s", m->max_s);
    set_number(row, "work_per_round", m->units);
    set_number(row, strcmp(unit, "images") == 0 ? "images_per_s" : "tokens_per_s", m->units / m->median_s);
    set_number(row, "peak_rss_mb", m->peak_rss_mb);
    if (m->first_token_s > 0) {
        double later_tokens = m->units - batch_size;
        set_number(row, "first_token_s", m->first_token_s);
        set_number(row, "decode_tokens_per_s",
                   later_tokens > 0 ? later_tokens / (m->median_s - m->first_token_s) : NAN);
    }
}

static void set_speedup(json_t **row, const measured *m, const measured *fp32) {
    /* A reply that overflowed ended early, so its time says nothing. */
    if (m->units != fp32->units)
        return;
    double speedup = fp32->median_s / m->median_s;
    set_number(row, "speedup_vs_fp32", speedup);
    statistics_interval interval = statistics_paired_ratio(fp32->seconds, m->seconds, m->repeats);
    if (m == fp32 || isnan(interval.low))
        return;
    /* The interval is of the rounds' mean ratio, which the ratio of the medians may lie outside. */
    interval = (statistics_interval){fmin(interval.low, speedup), fmax(interval.high, speedup)};
    figures_set(row, "speedup_ci95", figures_interval(interval));
    figures_set(row, "verdict",
                json_string(interval.low > 1    ? SWEEP_FASTER
                            : interval.high < 1 ? SWEEP_SLOWER
                                                : SWEEP_NOISE));
}

/* The largest relative gap between the two runs' losses at one update. */
static double loss_drift(const json_t *losses, const json_t *reference) {
    double drift = json_array_size(losses) ? 0 : NAN;
    for (size_t i = 0; i < json_array_size(losses); i++) {
        const json_t *ours = json_array_get(losses, i);
        const json_t *theirs = json_array_get(reference, i);
        if (!json_is_number(ours) || !json_is_number(theirs))
            return NAN;
        double gap = fabs(json_number_value(ours) - json_number_value(theirs));
        drift = fmax(drift, gap == 0 ? 0 : gap / fabs(json_number_value(theirs)));
    }
    return drift;
}

static json_t *first_layer_over(const json_t *errors, double tolerance) {
    for (size_t i = 0; i < json_array_size(errors); i++) {
        const json_t *error = json_array_get(errors, i);
        if (!json_is_number(error) || json_number_value(error) > tolerance)
            return figures_count(i);
    }
    return json_null();
}

static void set_quality(json_t **row, const measured *m, const measured *fp32, double layer_tolerance) {
    json_t *quality = json_object_get(m->trial, "quality");
    double reference = figures_get(json_object_get(fp32->trial, "quality"), "perplexity");
    figures_merge(row, json_incref(quality));
    figures_set(row, "non_finite",
                figures_count(m->non_finite + (uint64_t)json_get_integer(quality, "non_finite", 0)));
    set_number(row, "perplexity_increase", figures_get(quality, "perplexity") / reference - 1);
    figures_set(row, "first_layer_over_tolerance",
                first_layer_over(json_object_get(quality, "layer_errors"), layer_tolerance));
    if (json_array_size(m->losses) > 0) {
        figures_set(row, "loss", json_incref(json_array_get(m->losses, json_array_size(m->losses) - 1)));
        set_number(row, "loss_drift", loss_drift(m->losses, fp32->losses));
    }
}

/* A figure that does not apply is NaN, and so misses no bound. */
static json_t *bound_missed(const json_t *row, const Drover__SweepBounds *bounds) {
    double kl = figures_get(row, "kl_to_fp32");
    double agreement = figures_get(row, "top1_agreement");
    double increase = figures_get(row, "perplexity_increase");
    double drift = figures_get(row, "loss_drift");
    if (figures_get(row, "non_finite") > 0)
        return json_string("it gave values that are not finite");
    if (kl > bounds->max_kl)
        return json_sprintf("its KL divergence is %.2g, above %g", kl, bounds->max_kl);
    if (agreement < bounds->min_top1_agreement) {
        return json_sprintf("its top-1 agreement is %.1f%%, below %g%%", 100 * agreement,
                            100 * bounds->min_top1_agreement);
    }
    if (increase > bounds->max_perplexity_increase) {
        return json_sprintf("its perplexity is %.3g%% higher, above %g%%", 100 * increase,
                            100 * bounds->max_perplexity_increase);
    }
    if (drift > bounds->max_loss_drift) {
        return json_sprintf("its loss drifts by %.3g%%, above %g%%", 100 * drift,
                            100 * bounds->max_loss_drift);
    }
    return json_null();
}

static json_t *name_row(const Drover__SweepCase *work, const Drover__SweepSetting *setting,
                        const json_t *timings) {
    json_t *row = sweep_rows_blank();
    figures_set(&row, "workload", json_from_text(work->workload));
    figures_set(&row, "model", json_from_text(*work->model_name ? work->model_name : NULL));
    figures_set(&row, "backend", json_string(names_backend(setting->backend)));
    figures_set(&row, "precision", json_string(names_precision(setting->precision)));
    figures_set(&row, "batch_size", figures_count(work->batch_size));
    figures_set(&row, "sequence_length",
                work->sequence_length ? figures_count(work->sequence_length) : json_null());
    if (work->examples) {
        char text[HASH_TEXT_BYTES];
        hash256 hash = codec_blob_hash(work->examples);
        figures_set(&row, "input_sha256", json_string(hash_to_text(&hash, text)));
    }
    figures_set(&row, "status", json_string(SWEEP_SUCCEEDED));
    sweep_rows_set_machine(&row, timings);
    return row;
}

static drover_status append_rows(const Drover__SweepJob *job, const Drover__SweepBounds *bounds,
                                 const json_t *timings, const measured *all, json_t *rows,
                                 drover_error *err) {
    const measured *fp32 = all;
    for (size_t i = 0; i < job->n_settings; i++) {
        const measured *m = &all[i];
        fp32 = job->settings[i]->precision == DROVER__PRECISION__PRECISION_FP32 ? m : fp32;
        if (!job->settings[i]->reported)
            continue;
        json_t *row = name_row(job->work, job->settings[i], timings);
        figures_merge(&row, json_incref(json_object_get(m->trial, "setup")));
        figures_merge(&row, json_incref(json_object_get(m->trial, "details")));
        set_speed(&row, m, figures_text(timings, "unit"), job->work->batch_size);
        set_speedup(&row, m, fp32);
        set_quality(&row, m, fp32, bounds->layer_tolerance);
        figures_set(&row, "bound_missed", bound_missed(row, bounds));
        figures_set(&row, "within_bounds", json_boolean(json_is_null(json_object_get(row, "bound_missed"))));
        if (json_array_append_new(rows, row) != 0)
            return error_memory(err);
    }
    return DROVER_OK;
}

drover_status sweep_rows_append(const Drover__SweepJob *job, const Drover__SweepBounds *bounds,
                                const json_t *timings, json_t *rows, drover_error *err) {
    const json_t *trials = json_object_get(timings, "trials");
    if (json_array_size(trials) != job->n_settings)
        return error_input(err, "%zu settings were timed, of %zu", json_array_size(trials), job->n_settings);
    arena memory = {0};
    measured *all = ARENA_NEW(&memory, measured, job->n_settings);
    if (!all)
        return error_memory(err);
    drover_status status = DROVER_OK;
    for (size_t i = 0; status == DROVER_OK && i < job->n_settings; i++)
        status = measure(json_array_get(trials, i), job->rounds, &memory, &all[i], err);
    if (status == DROVER_OK)
        status = append_rows(job, bounds, timings, all, rows, err);
    for (size_t i = 0; i < job->n_settings; i++)
        json_decref(all[i].losses);
    arena_free(&memory);
    return status;
}

static void write_cell(const json_t *value, buffer *out) {
    if (json_is_string(value)) {
        text_append_csv(out, json_string_value(value));
    } else if (json_is_array(value) || json_is_object(value)) {
        buffer json = {0};
        json_write(&json, value, 0);
        text_append_csv(out, buffer_text(&json));
        out->failed |= json.failed;
        buffer_free(&json);
    } else if (!json_is_null(value)) {
        json_write(out, value, 0);
    }
}

void sweep_rows_write_csv(const json_t *rows, buffer *out) {
    for (size_t i = 0; i < ARRAY_COUNT(columns); i++)
        buffer_printf(out, "%s%c", columns[i], i + 1 < ARRAY_COUNT(columns) ? ',' : '\n');
    for (size_t row = 0; row < json_array_size(rows); row++) {
        for (size_t i = 0; i < ARRAY_COUNT(columns); i++) {
            write_cell(json_object_get(json_array_get(rows, row), columns[i]), out);
            buffer_append_byte(out, i + 1 < ARRAY_COUNT(columns) ? ',' : '\n');
        }
    }
}
