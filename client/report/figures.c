/* What the page draws that is not in the summary. */
#include <drover/analysis.h>
#include <math.h>
#include <string.h>

#include "client/report/part.h"
#include "common/curve.h"

static const char *const METRICS[] = {"loss",
                                      "learning_rate",
                                      "grad_norm",
                                      "ips",
                                      "reward_chosen",
                                      "reward_rejected",
                                      "reward_margin",
                                      "reward_accuracy",
                                      "eval_reward_chosen",
                                      "eval_reward_rejected",
                                      "eval_reward_margin",
                                      "eval_reward_accuracy"};
enum { COMMON_METRICS = 4 }; /* The rest are left out of a stage that lacks them. */

/* A stage's lines are together, so only one stage's curves are open at a time. */
typedef struct {
    json_t *by_stage, *stage;
    curve curves[ARRAY_COUNT(METRICS)];
    bool failed;
} curve_reader;

static void end_stage(curve_reader *reader) {
    if (!reader->stage)
        return;
    json_t *by_metric = json_object();
    for (size_t i = 0; i < ARRAY_COUNT(METRICS); i++)
        if (i < COMMON_METRICS || reader->curves[i].count > 0)
            reader->failed |= json_object_set_new(by_metric, METRICS[i], curve_json(&reader->curves[i])) != 0;
    reader->failed |= json_object_set_new(reader->by_stage, json_string_value(reader->stage), by_metric) != 0;
    json_decref(reader->stage);
    memset(reader->curves, 0, sizeof reader->curves);
}

static void add_line(void *user, const json_t *line) {
    curve_reader *reader = user;
    json_t *stage = json_object_get(line, "stage");
    if (!json_is_string(stage))
        return;
    if (!json_equal(stage, reader->stage)) {
        end_stage(reader);
        reader->stage = json_incref(stage);
    }
    for (size_t i = 0; i < ARRAY_COUNT(METRICS); i++)
        curve_add(&reader->curves[i], json_get_double(line, "step", NAN),
                  json_get_double(line, METRICS[i], NAN));
}

json_t *figures_curves(const report_part *part) {
    curve_reader reader = {.by_stage = json_object()};
    part_each_line(part, "metrics.jsonl", add_line, &reader);
    end_stage(&reader);
    if (!reader.failed)
        return reader.by_stage;
    json_decref(reader.by_stage);
    return NULL;
}

static drover_status list_norms(const drover_adapter *adapter, json_t *norms, drover_error *err) {
    for (size_t i = 0; i < drover_adapter_module_count(adapter); i++) {
        drover_adapter_module module = drover_adapter_get_module(adapter, i);
        double square;
        TRY(drover_update_dot(&module, &module, &square, err));
        if (json_array_append_new(norms, json_pack("{so si so}", "module", json_from_text(module.name),
                                                   "rank", (int)module.rank, "norm",
                                                   json_from_float((float)sqrt(fmax(square, 0))))) != 0)
            return error_memory(err);
    }
    return DROVER_OK;
}

static drover_status read_norms(const report_part *part, const char *folder, json_t *norms,
                                drover_error *err) {
    char path[PATH_MAX];
    drover_files files;
    drover_adapter *adapter;
    TRY(part_path(part, folder, path, err));
    TRY(drover_files_from_folder(path, &files, err));
    drover_status status = drover_adapter_load(&files, NULL, &adapter, err);
    drover_files_free(&files);
    TRY(status);
    status = list_norms(adapter, norms, err);
    drover_adapter_free(adapter);
    return status;
}

json_t *figures_adapter_norms(const report_part *part) {
    json_t *by_stage = json_object(), *stage;
    size_t i;
    json_array_foreach(json_object_get(part->summary, "stages"), i, stage) {
        const char *folder = json_get_text(stage, "own_adapter", json_get_text(stage, "adapter", NULL));
        if (!folder)
            continue;
        drover_error cause;
        json_t *norms = json_array();
        if (read_norms(part, folder, norms, &cause) != DROVER_OK)
            part_leave_out(part, folder, &cause);
        if (json_object_set_new(by_stage, json_get_text(stage, "name", ""), norms) != 0) {
            json_decref(by_stage);
            return NULL;
        }
    }
    return by_stage;
}
