/* The model card of each stage. It holds only what decides the weights or is measured on it: no time,
 * machine, run name or data path, so equal runs give equal folders. */
#include <drover/adapter.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "assets/card.md.h"
#include "assets/model_card.md.h"
#include "client/config/node.h"
#include "client/report/part.h"
#include "common/mnli.h"
#include "common/page.h"
#include "common/text.h"

typedef struct {
    const report_part *part;
    const json_t *stage;
    const config_node *experiment, *training; /* Either may be NULL. */
} card_subject;

static const config_node *child(const config_node *node, const char *key) {
    const config_entry *entry = config_node_find(node, key);
    return entry ? entry->value : NULL;
}

/* Markdown takes character references, and anything but a plain name may be markup. */
static void append_markdown(buffer *out, const char *text) {
    buffer safe = {0};
    text_append_terminal(&safe, text, strlen(text), false);
    for (const char *c = buffer_text(&safe); *c; c++)
        if (strchr("<>&|`*[]\\", *c))
            buffer_printf(out, "&#%d;", *c);
        else
            buffer_append_byte(out, *c);
    out->failed |= safe.failed;
    buffer_free(&safe);
}

static void add_setting(buffer *out, const config_node *map, const char *key) {
    const config_node *value = child(map, key);
    if (!value || value->kind != NODE_SCALAR)
        return;
    buffer_printf(out, "| `%s` | ", key);
    append_markdown(out, value->text);
    buffer_append_text(out, " |\n");
}

static void add_figure(buffer *out, const char *label, const json_t *row, const char *key,
                       const char *format) {
    if (!json_is_number(json_object_get(row, key)))
        return;
    buffer_printf(out, "| %s | ", label);
    buffer_printf(out, format, json_get_double(row, key, 0));
    buffer_append_text(out, " |\n");
}

static void write_training(const card_subject *subject, buffer *out) {
    static const char *const KEYS[] = {"learning_rate", "lr_scheduler", "batch_size", "weight_decay"};
    add_figure(out, "Trained parameters", subject->stage, "trainable_parameters", "%.0f");
    add_figure(out, "Rows", subject->stage, "rows", "%.0f");
    add_figure(out, "Updates behind these weights", subject->stage, "kept_step", "%.0f");
    for (size_t i = 0; i < ARRAY_COUNT(KEYS); i++)
        add_setting(out, subject->training, KEYS[i]);
    add_figure(out, "`beta`", subject->stage, "beta", "%g");
    add_setting(out, subject->experiment, "precision");
    add_setting(out, subject->experiment, "seed");
}

static void write_evaluation(const card_subject *subject, buffer *out) {
    static const struct {
        const char *label, *key, *format;
        bool is_metric;
    } FIGURES[] = {{"loss", "eval_loss", "%.4g", false},
                   {"accuracy", "eval_accuracy", "%.4f", false},
                   {"exact match", "exact_match", "%.4f", false},
                   {"macro F1", "macro_f1", "%.4f", true},
                   {"micro F1", "micro_f1", "%.4f", true},
                   {"Pearson correlation", "pearson", "%.4f", true},
                   {"Spearman correlation", "spearman", "%.4f", true},
                   {"RMSE", "rmse", "%.4g", true}};
    const json_t *name = json_object_get(subject->stage, "name"), *cell;
    json_int_t seen = 0;
    size_t i;
    json_array_foreach(json_object_get(subject->part->summary, "forgetting"), i, cell) {
        if (json_equal(json_object_get(cell, "after"), name) &&
            json_equal(json_object_get(cell, "dataset"), name))
            seen = json_get_integer(cell, "seen_in_training", 0);
    }
    for (i = 0; i < ARRAY_COUNT(FIGURES); i++) {
        char label[64];
        snprintf(label, sizeof label, "%s %s", seen ? "Evaluation" : "Held-out", FIGURES[i].label);
        add_figure(out, label,
                   FIGURES[i].is_metric ? json_object_get(subject->stage, "eval_metrics") : subject->stage,
                   FIGURES[i].key, FIGURES[i].format);
    }
    if (seen)
        buffer_printf(out, "| Evaluation rows that it also trained on | %lld |\n", seen);
}

static void write_task(const json_t *entry, buffer *out) {
    const char *metric;
    json_t *value;
    json_object_foreach(json_object_get(entry, "metrics"), metric, value) {
        if (!json_is_number(value))
            continue;
        const char *parts[] = {metric, " on ", json_get_text(entry, "task", ""), ", in ",
                               json_get_text(entry, "precision", "")};
        buffer_append_text(out, "| ");
        for (size_t i = 0; i < ARRAY_COUNT(parts); i++)
            append_markdown(out, parts[i]);
        buffer_printf(out, " | %.4g (%.0f rows) |\n", json_number_value(value),
                      json_get_double(entry, "rows", 0));
    }
}

static void write_results(const card_subject *subject, buffer *out) {
    add_figure(out, "Mean training loss", subject->stage, "train_loss", "%.4g");
    write_evaluation(subject, out);
    size_t i;
    json_t *row;
    json_array_foreach(json_object_get(subject->part->summary, "evaluation"), i, row) {
        if (json_equal(json_object_get(row, "target"), json_object_get(subject->stage, "name")))
            write_task(row, out);
    }
    json_array_foreach(json_object_get(subject->part->summary, "validation"), i, row) {
        const json_t *interval = json_object_get(row, "ci95");
        if (!json_is_array(interval) ||
            !json_equal(json_object_get(row, "target"), json_object_get(subject->stage, "name")))
            continue;
        buffer_append_text(out, "| Accuracy on ");
        append_markdown(out, json_get_text(row, "split", ""));
        buffer_append_text(out, ", in ");
        append_markdown(out, json_get_text(row, "precision", ""));
        buffer_printf(out, " | %.4f (95%% interval %.4f to %.4f; %.0f rows) |\n",
                      json_get_double(row, "accuracy", NAN), json_number_value(json_array_get(interval, 0)),
                      json_number_value(json_array_get(interval, 1)), json_get_double(row, "scored", 0));
    }
}

static size_t count_labels(const json_t *stage) {
    return strcmp(json_get_text(stage, "task", ""), "mnli") == 0
               ? MNLI_LABELS
               : json_array_size(json_object_get(stage, "labels"));
}

/* The hub refuses a card whose base_model is not one of its ids. */
static void write_metadata(const char *base, bool classifies, buffer *out) {
    const char *slash = strchr(base, '/');
    if (slash && slash != base && base[0] != '.' && !strchr(slash + 1, '/')) {
        buffer_append_text(out, "base_model: ");
        json_write_string(out, base, strcspn(base, "@"));
        buffer_append_byte(out, '\n');
    }
    buffer_printf(out, "pipeline_tag: %s", classifies ? "text-classification" : "text-generation");
}

/* A released folder has its revision in the base's name. */
static void write_loading(const card_subject *subject, const char *base, const char *revision, buffer *out) {
    size_t labels = count_labels(subject->stage);
    char path[PATH_MAX];
    bool tuned = text_starts_with(base, "../../") && strstr(base, "../models/");
    snprintf(path, sizeof path, "%s%s", tuned ? "PATH/TO/THIS/FOLDER/" : "", base);
    base = path;
    buffer_printf(out, "transformers.AutoModelFor%s.from_pretrained(",
                  labels ? "SequenceClassification" : "CausalLM");
    const char *at = base[0] == '/' ? NULL : strchr(base, '@');
    json_write_string(out, base, at ? (size_t)(at - base) : strlen(base));
    revision = at ? at + 1 : revision;
    if (revision) {
        buffer_append_text(out, ", revision=");
        json_write_string(out, revision, strlen(revision));
    }
    if (labels)
        buffer_printf(out, ", num_labels=%zu", labels);
    if (json_object_get(subject->stage, "labels") ||
        (labels && tuned)) /* The base may have a head of its own. */
        buffer_append_text(out, ", ignore_mismatched_sizes=True");
    buffer_append_byte(out, ')');
}

static const char *describe_task(const json_t *stage) {
    const char *task = json_get_text(stage, "task", "");
    if (strcmp(task, "mnli") == 0)
        return "natural language inference, with a logit for each of its three labels";
    if (strcmp(task, "dpo") == 0)
        return "causal language modelling, by direct preference optimisation";
    if (strcmp(task, "regress") == 0)
        return "regression; its one logit is the score";
    if (json_is_true(json_object_get(stage, "multi_label")))
        return "multi-label classification; a label holds where its logit is above 0";
    return count_labels(stage) ? "classification, with a logit for each label" : "causal language modelling";
}

static const char *describe_scope(const card_subject *subject, bool own) {
    if (own)
        return "It holds only what its stage trained, on top of earlier stages that were frozen. The folder "
               "above "
               "joins\nthem all, and is the one that the results below describe.";
    if (json_get_text(subject->stage, "own_adapter", NULL))
        return "It joins what its stage trained, which is alone in `own/`, with the frozen stages before it, "
               "so it "
               "needs\nonly that base.";
    return "It needs only that base.";
}

static drover_status write_card(const card_subject *subject, bool own, drover_error *err) {
    const char *model = own ? NULL : json_get_text(subject->stage, "model", NULL);
    const char *folder = json_get_text(subject->stage, own ? "own_adapter" : "adapter", model);
    if (!folder)
        return DROVER_OK;
    char name[PATH_MAX];
    TRY(path_join(name, folder, DROVER_ADAPTER_CONFIG_FILE, err));
    json_t *settings = model ? NULL : part_read_json(subject->part, name);
    const config_node *named = child(subject->experiment, "base_model");
    const char *base = json_get_text(settings, "base_model_name_or_path",
                                     named && named->kind == NODE_SCALAR ? named->text : "BASE_MODEL");
    enum { METADATA, BASE, LOADING, TRAINING, RESULTS, CARD, TEXTS };
    buffer texts[TEXTS] = {0};
    write_metadata(base, count_labels(subject->stage) > 0, &texts[METADATA]);
    append_markdown(&texts[BASE], base);
    write_loading(subject, base, json_get_text(settings, "revision", NULL), &texts[LOADING]);
    write_training(subject, &texts[TRAINING]);
    write_results(subject, &texts[RESULTS]);
    json_decref(settings);
    page_fill(
        &texts[CARD], model ? asset_model_card_md : asset_card_md,
        (const page_slot[]){{"metadata", buffer_text(&texts[METADATA])},
                            {"base", buffer_text(&texts[BASE])},
                            {"class", count_labels(subject->stage) ? "SequenceClassification" : "CausalLM"},
                            {"task", describe_task(subject->stage)},
                            {"tokenizer", own ? "PATH/TO/THE/FOLDER/ABOVE" : "PATH/TO/THIS/FOLDER"},
                            {"scope", describe_scope(subject, own)},
                            {"loading", buffer_text(&texts[LOADING])},
                            {"training", buffer_text(&texts[TRAINING])},
                            {"results", buffer_text(&texts[RESULTS])},
                            {0}});
    for (size_t i = 0; i < CARD; i++) {
        texts[CARD].failed |= texts[i].failed;
        buffer_free(&texts[i]);
    }
    drover_status status = path_join(name, folder, DROVER_ADAPTER_CARD_FILE, err);
    if (status == DROVER_OK)
        status = part_write(subject->part, name, &texts[CARD], err);
    buffer_free(&texts[CARD]);
    return status;
}

static drover_status write_each(const report_part *part, const config_node *settings, drover_error *err) {
    const config_node *stages = child(settings, "progressive_stages");
    size_t i;
    json_t *stage;
    json_array_foreach(json_object_get(part->summary, "stages"), i, stage) {
        const config_node *written = stages && i < stages->count ? stages->entries[i].value : NULL;
        card_subject subject = {part, stage, child(settings, "experiment"), child(written, "training")};
        TRY(write_card(&subject, false, err));
        TRY(write_card(&subject, true, err));
    }
    return DROVER_OK;
}

drover_status cards_write(const report_part *part, drover_error *err) {
    arena memory = {0};
    const config_node *settings;
    if (config_yaml_read(&memory, "config.resolved.yaml", false, buffer_text(&part->config),
                         part->config.size, &settings, err) != DROVER_OK)
        settings = NULL;
    drover_status status = write_each(part, settings, err);
    arena_free(&memory);
    return status;
}
