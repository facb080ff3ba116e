/* What a stage with `sampling` was given to train on. The replies are reported even if none could be kept. */
#include "common/text.h"
#include "coordinator/aggregate/evaluation/sections.h"
#include "coordinator/aggregate/figures.h"
#include "proto/replies/practice.h"

enum { SAMPLES_EACH_WAY = 2 };

typedef struct {
    const piece *p;
    const Drover__KeepJob *keep;
    text_workshop texts;
    buffer lines;
    uint64_t right, kept, cut, prompts_kept;
    uint64_t by_right[PRACTICE_MAX_REPLIES + 1]; /* Prompts, by how many of their replies are right. */
    json_t *samples;
    size_t sampled[2]; /* Wrong and right. */
} tally;

static json_t *reply_line(const tally *t, size_t row, size_t number, const practice_verdict *verdict) {
    const Drover__TaskRow *source = t->p->rows[row];
    size_t request = t->p->first[row] + number;
    json_t *line = json_pack("{so so so so sb sb}", "index", figures_count(source->index), "number",
                             figures_count(number), "prompt", json_from_text(source->text), "reply",
                             json_from_text(t->p->answers.replies[request]), "cut",
                             t->p->answers.cut[request], "kept", verdict->kept);
    if (source->n_references > 0) {
        figures_merge(&line, json_pack("{so so sb}", "expected", json_from_text(source->references[0]),
                                       "answer", json_from_text(verdict->answer), "correct", verdict->right));
    }
    return line;
}

static void count_prompt(tally *t, size_t row) {
    practice_verdict verdicts[PRACTICE_MAX_REPLIES];
    practice_judge(&t->texts, t->keep, t->p->rows[row], t->p->answers.replies + t->p->first[row], verdicts);
    uint64_t right = 0, kept = 0;
    bool shown[2] = {false};
    for (size_t i = 0; i < t->keep->replies; i++) {
        const practice_verdict *v = &verdicts[i];
        json_t *line = reply_line(t, row, i, v);
        if (!shown[v->right] && t->sampled[v->right]++ < SAMPLES_EACH_WAY)
            figures_append(&t->samples, json_incref(line));
        figures_write_line(&t->lines, line);
        shown[v->right] = true;
        right += v->right;
        kept += v->kept;
        t->cut += t->p->answers.cut[t->p->first[row] + i];
    }
    t->by_right[right]++;
    t->right += right;
    t->kept += kept;
    t->prompts_kept += kept > 0;
}

static json_t *tally_json(const tally *t, const Drover__PracticeSpec *spec, const char *file) {
    static const char *const RULES[] = {"correct", "all", "pairs"};
    uint64_t replies = t->p->answers.n_numbers;
    json_t *by_right = t->keep->match ? json_array() : json_null();
    for (size_t i = 0; t->keep->match && i <= t->keep->replies; i++)
        figures_append(&by_right, figures_count(t->by_right[i]));
    return json_pack("{so ss so so so so so so so so so so sO}", "from", json_from_text(t->p->target->name),
                     "keep", RULES[t->keep->rule], "prompts", figures_count(t->p->row_count), "skipped",
                     figures_count(spec->skipped), "replies", figures_count(replies), "correct",
                     t->keep->match ? figures_count(t->right) : json_null(), "cut", figures_count(t->cut),
                     "kept", figures_count(t->kept), "share_kept",
                     json_from_double((double)t->kept / (double)replies), "prompts_kept",
                     figures_count(t->prompts_kept), "prompts_by_correct", by_right, "file",
                     json_from_text(file), "samples", t->samples);
}

static void state_findings(aggregator *a, const tally *t) {
    char all[TEXT_NUMBER_BYTES], some[TEXT_NUMBER_BYTES], prompts[TEXT_NUMBER_BYTES];
    const piece *p = t->p;
    text_from_count(p->answers.n_numbers, all);
    aggregator_find(
        a, "For stage %s, %s wrote %s replies to %s prompts, and %s (%.1f%%) were kept%s.", p->task->name,
        p->target->name, all, text_from_count(p->row_count, prompts), text_from_count(t->kept, some),
        100.0 * (double)t->kept / (double)p->answers.n_numbers,
        t->keep->rule == DROVER__KEEP_RULE__KEEP_RULE_PAIRS ? ", as pairs of a right and a wrong one" : "");
    if (t->cut > 0) {
        aggregator_warn(
            a, "stage %s: %s of the %s replies were cut at %u tokens; sampling.max_new_tokens allows more",
            p->task->name, text_from_count(t->cut, some), all, p->scoring->requests->max_new_tokens);
    }
}

static drover_status add_replies(aggregator *a, tally *t, const Drover__PracticeSpec *spec, json_t *entry,
                                 drover_error *err) {
    const piece *p = t->p;
    for (size_t row = 0; row < p->row_count; row++) {
        if (p->first[row + 1] - p->first[row] != t->keep->replies || !p->answers.replies)
            return error_input(err, "%s: row %zu does not have %u replies", p->title, row, t->keep->replies);
        count_prompt(t, row);
    }
    const char *file = arena_printf(a->memory, "practice/%s.jsonl", p->task->name);
    if (!file || json_object_set_new(entry, "sampling", tally_json(t, spec, file)) != 0)
        return error_memory(err);
    state_findings(a, t);
    return aggregator_add_file(a, file, &t->lines, err);
}

/* Until now the entry has had the bounds that the client knew. */
static drover_status add_kept_rows(aggregator *a, const Drover__StageSpec *spec, const aggregate_job *job,
                                   json_t *entry, drover_error *err) {
    const Drover__KeepOutcome *outcome =
        aggregator_read_message(a, job, PRACTICE_OUTCOME_FILE, &drover__keep_outcome__descriptor, err);
    const Drover__Blob *rows =
        codec_find_file(job->result->files, job->result->n_files, PRACTICE_EXAMPLES_FILE);
    if (!outcome || !rows)
        return outcome ? error_input(err, "the result of '%s' has no rows", job->job->name)
                       : error_status(err);
    Drover__StageJob settled = *spec->job;
    practice_set_steps(&settled, outcome->rows);
    char digest[HASH_TEXT_BYTES];
    hash256 hash = codec_blob_hash(rows);
    json_t *keys = json_pack("{so so so s{ss}}", "rows", figures_count(outcome->rows), "truncated",
                             figures_count(outcome->truncated), "planned_steps", figures_count(settled.steps),
                             "data_sha256", "train_loss", text_to_hex(hash.bytes, HASH_BYTES, digest));
    if (json_object_get(entry, "sampling"))
        figures_set(&keys, "sampling", json_pack("{so}", "replayed", figures_count(outcome->replayed)));
    if (json_is_boolean(json_object_get(entry, "stopped_early")))
        figures_set(&keys, "stopped_early",
                    json_boolean((uint64_t)json_get_integer(entry, "steps", 0) < settled.steps));
    bool sound = keys && json_object_update_recursive(entry, keys) == 0;
    json_decref(keys);
    return sound ? DROVER_OK : error_memory(err);
}

static drover_status add_piece(aggregator *a, const piece *p, const Drover__PracticeSpec *spec, json_t *entry,
                               drover_error *err) {
    tally t = {.p = p, .keep = spec->keep, .texts = {.memory = a->memory}, .samples = json_array()};
    drover_status status = add_replies(a, &t, spec, entry, err);
    json_decref(t.samples);
    buffer_free(&t.lines);
    TRY(texts_close(&t.texts, err));
    return status;
}

/* A variant that a search stopped has no pieces. */
static drover_status add_stage(aggregator *a, const piece_list *all, const aggregate_use *keeping,
                               drover_error *err) {
    uint32_t index = keeping->place[0];
    json_t *entry = json_array_get(json_object_get(a->summary, "stages"), index);
    if (!entry)
        return DROVER_OK;
    const Drover__StageSpec *spec = a->variant->stages->stages[index];
    for (const piece *p = all->pieces; p < all->pieces + all->count; p++)
        if (p->judged && piece_is_from(p, DROVER__TASK_SECTION__TASK_SECTION_PRACTICE) &&
            p->task->stage == index)
            TRY(add_piece(a, p, spec->practice, entry, err));
    if (keeping->job->result)
        return add_kept_rows(a, spec, keeping->job, entry, err);
    return json_object_set_new(entry, "rows", json_null()) == 0 ? DROVER_OK : error_memory(err);
}

drover_status section_write_practice(aggregator *a, const piece_list *all, drover_error *err) {
    size_t count;
    const aggregate_use *uses = aggregator_uses(a, DROVER__JOB__KIND_KEEP, &count);
    for (size_t i = 0; i < count; i++)
        TRY(add_stage(a, all, &uses[i], err));
    return DROVER_OK;
}
