#include "client/report/report.h"

#include "assets/report.html.h"
#include "assets/report.js.h"
#include "assets/report_classes.js.h"
#include "assets/report_evaluation.js.h"
#include "assets/report_findings.js.h"
#include "assets/report_practice.js.h"
#include "assets/report_preference.js.h"
#include "assets/report_run.js.h"
#include "assets/report_search.js.h"
#include "assets/report_stages.js.h"
#include "assets/report_sweep.js.h"
#include "assets/report_validation.js.h"
#include "client/report/part.h"
#include "common/page.h"
#include "common/text.h"
#include "proto/findings.h"

/* The best of a grid are in its own page, whole. More would make it too large to send. */
enum { MOST_VARIANTS_EMBEDDED = 32 };

typedef struct {
    output_folder *out;
    bool with_cards;
    json_t *timeline; /* May be NULL. */
} report_job;

static drover_status write_page(const report_part *part, const json_t *data, drover_error *err) {
    buffer title = {0}, json = {0}, page = {0};
    text_append_html(&title, json_get_text(part->summary, "name", "Run"));
    page_append_json(&json, data);
    page_fill(&page, asset_report_html,
              (const page_slot[]){{"title", buffer_text(&title)},
                                  {"data", buffer_text(&json)},
                                  {"script", asset_report_findings_js},
                                  {"script", asset_report_sweep_js},
                                  {"script", asset_report_stages_js},
                                  {"script", asset_report_preference_js},
                                  {"script", asset_report_practice_js},
                                  {"script", asset_report_classes_js},
                                  {"script", asset_report_evaluation_js},
                                  {"script", asset_report_validation_js},
                                  {"script", asset_report_search_js},
                                  {"script", asset_report_run_js},
                                  {"script", asset_report_js},
                                  {0}});
    page.failed |= title.failed || json.failed;
    drover_status status = part_write(part, REPORT_FILE, &page, err);
    buffer_free(&title);
    buffer_free(&json);
    buffer_free(&page);
    return status;
}

/* `variants` is NULL but for a grid's own page. If `kept` is not NULL, the part's data is added to it. */
static drover_status write_part(const report_job *job, const report_part *part, json_t *variants,
                                json_t *kept, drover_error *err) {
    if (!json_object_get(part->summary, "evaluation")) /* Release 0.1 wrote it. */
        TRY(findings_add(part->summary, err));
    if (job->with_cards)
        TRY(cards_write(part, err));
    TRY(tensorboard_write(part, json_get_double(job->timeline, "submitted_unix_ms", 0) / 1000, err));
    json_t *own = json_pack("{so so so so sO}", "summary", commands_abridge(part->summary), "config",
                            json_from_text(buffer_text(&part->config)), "curves", figures_curves(part),
                            "norms", figures_adapter_norms(part), "unread", part->unread);
    if (kept && json_array_append(kept, own) != 0) {
        json_decref(own);
        return error_memory(err);
    }
    json_t *data = json_pack("{so sO? sO?}", "run", own, "timeline", job->timeline, "variants", variants);
    drover_status status = write_page(part, data, err);
    json_decref(data);
    return status;
}

static drover_status write_variants(const report_job *job, const report_part *top, json_t *embedded,
                                    drover_error *err) {
    size_t i;
    json_t *entry;
    json_array_foreach(json_object_get(top->summary, "variants"), i, entry) {
        const char *name = json_get_text(entry, "variant", ".");
        report_part part;
        if (part_open(&part, job->out, name, err) != DROVER_OK) {
            part_leave_out(top, name, err);
            continue;
        }
        drover_status status =
            write_part(job, &part, NULL, i < MOST_VARIANTS_EMBEDDED ? embedded : NULL, err);
        part_close(&part);
        TRY(status);
    }
    return DROVER_OK;
}

drover_status report_write(output_folder *out, bool with_cards, drover_error *err) {
    report_part top;
    TRY(part_open(&top, out, "", err));
    report_job job = {out, with_cards, part_read_json(&top, "timeline.json")};
    json_t *variants = json_array();
    drover_status status = variants ? write_variants(&job, &top, variants, err) : error_memory(err);
    if (status == DROVER_OK)
        status = write_part(&job, &top, variants, NULL, err);
    json_decref(variants);
    json_decref(job.timeline);
    part_close(&top);
    return status;
}
