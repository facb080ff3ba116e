/* The runner of a stage: the leader's loop of updates, evaluations and checkpoints. */
#include <math.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "worker/jobs/resident.h"
#include "worker/jobs/stage/checkpoint.h"
#include "worker/jobs/stage/eval_loss.h"
#include "worker/jobs/stage/team.h"

#define SAVE_INTERVAL_S 60.0
/* A state above this size waits until training has gone on this many times as long as the last took to save.
 */
#define LARGE_STATE_BYTES ((size_t)64 << 20)
#define WORK_PER_SAVE 30

typedef struct {
    stage_setup *stage;
    stage_team *team;
    stage_history history;
    uint64_t first_step, saved_step; /* The updates that were done at the start and at the last checkpoint. */
    double start_s, saved_s;
    double saving_s; /* What the last checkpoint took. */
} training;

typedef struct {
    drover_update_report report;
    stage_team_report team;
    double reader_s, batch_s;
    double eval_loss; /* NaN if there was no evaluation. */
    drover_rewards eval_rewards;
} update;

static uint64_t steps_done(const training *t) {
    return drover_trainer_steps_done(t->stage->trainer);
}

static uint64_t last_step(const Drover__StageJob *spec) {
    return spec->pause_divisor ? (spec->steps + spec->pause_divisor - 1) / spec->pause_divisor : spec->steps;
}

static bool finished(const training *t) {
    const Drover__StageJob *spec = t->stage->spec;
    return steps_done(t) >= last_step(spec) ||
           (spec->patience && stage_history_stalls(&t->history, spec->min_gain) >= spec->patience);
}

static drover_status make_update(training *t, update *u, drover_error *err) {
    stage_setup *stage = t->stage;
    double start_s = clock_now_s();
    stage_batches_select(&stage->batches, steps_done(t) + 1);
    u->reader_s = clock_now_s() - start_s;
    TRY(stage_team_accumulate(t->team, &u->team, err));
    TRY(drover_trainer_update(stage->trainer, stage->batches.targets, &u->report, err));
    u->batch_s = clock_now_s() - start_s;
    t->history.loss_total += u->report.loss;
    return DROVER_OK;
}

/* The last step is always evaluated, so that keep_best can choose it. */
static bool is_evaluated(const Drover__StageJob *spec, uint64_t step) {
    return spec->eval_steps && (step % spec->eval_steps == 0 || step == spec->steps);
}

static drover_status evaluate(training *t, update *u, drover_error *err) {
    const stage_setup *stage = t->stage;
    uint64_t step = steps_done(t);
    TRY(stage_eval_loss(stage, &u->eval_loss, &u->eval_rewards, err));
    if (!isfinite(u->eval_loss))
        return error_set(err, DROVER_ERROR_FAILED, "the evaluation loss is not finite after step %llu",
                         (unsigned long long)step);
    return stage_history_add_evaluation(&t->history, stage, u->eval_loss, err);
}

static void append_real(buffer *line, const char *key, double value) {
    char text[TEXT_NUMBER_BYTES];
    buffer_printf(line, ", \"%s\": %s", key, isfinite(value) ? text_from_double(value, text) : "null");
}

static void append_count(buffer *line, const char *key, uint64_t value) {
    buffer_printf(line, ", \"%s\": %llu", key, (unsigned long long)value);
}

/* The aggregator puts the stage's name first: one job may serve stages of several names. */
static drover_status add_line(const training *t, const update *u, drover_error *err) {
    const stage_batches *batches = &t->stage->batches;
    buffer line = {0};
    buffer_printf(&line, "{\"step\": %llu", (unsigned long long)u->report.step);
    append_real(&line, "loss", u->report.loss);
    append_real(&line, "learning_rate", u->report.learning_rate);
    append_real(&line, "grad_norm", u->report.grad_norm);
    append_real(&line, "avg_reader_cost", u->reader_s);
    append_real(&line, "avg_batch_cost", u->batch_s);
    append_count(&line, "avg_samples", batches->count);
    append_real(&line, "ips", (double)batches->count / u->batch_s);
    append_real(&line, "peak_rss_mb", resident_peak_mb());
    append_count(&line, "epoch", batches->epoch);
    append_count(&line, "targets", batches->targets);
    if (!isnan(u->eval_loss))
        append_real(&line, "eval_loss", u->eval_loss);
    drover_rewards rewards = drover_trainer_rewards(t->stage->trainer);
    if (t->stage->spec->preference)
        stage_preference_append(&line, "", &rewards);
    if (t->stage->spec->preference && !isnan(u->eval_loss))
        stage_preference_append(&line, "eval_", &u->eval_rewards);
    if (job_spec(t->stage->job)->max_helpers) {
        append_count(&line, "helped_micro_batches", u->team.helped);
        append_count(&line, "exchanged_bytes", u->team.exchanged_bytes);
    }
    buffer_append_byte(&line, '}');
    drover_status status = buffer_status(&line, err);
    if (status == DROVER_OK)
        status = job_add_line(t->stage->job, line.data, err);
    buffer_free(&line);
    return status;
}

/* `loss` is NaN before this attempt's first update. */
static void show_progress(const training *t, double loss) {
    Drover__Figure figure = DROVER__FIGURE__INIT;
    figure.name = (char[]){"loss"};
    figure.value = loss;
    Drover__Progress progress = DROVER__PROGRESS__INIT;
    progress.done = steps_done(t);
    progress.total = last_step(t->stage->spec);
    progress.unit = (char[]){"step"};
    progress.figures = &(Drover__Figure *){&figure};
    progress.n_figures = !isnan(loss);
    if (progress.done > t->first_step)
        progress.rate = (double)(progress.done - t->first_step) / (clock_now_s() - t->start_s);
    job_progress(t->stage->job, &progress);
}

static drover_status save(training *t, drover_error *err) {
    if (steps_done(t) == t->saved_step)
        return DROVER_OK;
    t->saved_s = clock_now_s();
    file_writer state;
    TRY(stage_checkpoint_write(&t->history, t->stage, &state, err));
    TRY(job_checkpoint(t->stage->job, steps_done(t), &state, err));
    t->saved_step = steps_done(t);
    t->saving_s = clock_now_s() - t->saved_s;
    return DROVER_OK;
}

static bool is_large(const training *t) {
    return drover_trainer_state_bytes(t->stage->trainer) > LARGE_STATE_BYTES;
}

static bool can_afford_save(const training *t) {
    return !is_large(t) || clock_now_s() - t->saved_s >= WORK_PER_SAVE * t->saving_s;
}

/* Saves early if one more update like the last would pass the interval. */
static bool save_is_due(const training *t, const update *u) {
    uint32_t every = t->stage->spec->save_steps;
    return can_afford_save(t) && ((every && steps_done(t) % every == 0) ||
                                  clock_now_s() + u->batch_s - t->saved_s >= SAVE_INTERVAL_S);
}

/* After a failure the trainer stands as it did before. Saving that keeps an interrupted stage's work, and the
 * metric lines that led up to a loss that is not finite. */
static drover_status update_or_save(training *t, update *u, drover_error *err) {
    drover_error lesser;
    drover_status status = make_update(t, u, err);
    if (status != DROVER_OK && save(t, &lesser) != DROVER_OK)
        log_warning("cannot save a checkpoint: %s", lesser.message);
    return status;
}

/* An update and its evaluation make one metric line, so no checkpoint may fall between them. If the
 * evaluation is cut short, the state from before the update is saved, unless that is large. */
static drover_status update_and_evaluate(training *t, update *u, drover_error *err) {
    uint64_t step = steps_done(t);
    file_writer before = {.fd = -1};
    drover_error lesser;
    drover_status status = step > t->saved_step && !is_large(t)
                               ? stage_checkpoint_write(&t->history, t->stage, &before, err)
                               : DROVER_OK;
    if (status == DROVER_OK || status == DROVER_ERROR_IO) /* A full disk costs only that checkpoint. */
        status = update_or_save(t, u, err);
    if (status == DROVER_OK) {
        status = evaluate(t, u, err);
        if (status != DROVER_OK && before.fd >= 0 &&
            job_checkpoint(t->stage->job, step, &before, &lesser) != DROVER_OK)
            log_warning("cannot save a checkpoint: %s", lesser.message);
    }
    file_abandon(&before);
    return status;
}

static drover_status take_step(training *t, drover_error *err) {
    update u = {.eval_loss = NAN};
    TRY(is_evaluated(t->stage->spec, steps_done(t) + 1) ? update_and_evaluate(t, &u, err)
                                                        : update_or_save(t, &u, err));
    TRY(add_line(t, &u, err));
    show_progress(t, u.report.loss);
    drover_status status = !finished(t) && save_is_due(t, &u) ? save(t, err) : DROVER_OK;
    if (status != DROVER_ERROR_IO)
        return status;
    /* The disk may still have room for the adapter, which is smaller. */
    log_warning("cannot save a checkpoint: %s", err->message);
    return DROVER_OK;
}

static drover_status train(training *t, drover_error *err) {
    TRY(stage_team_create(t->stage, &t->team, err));
    TRY(stage_checkpoint_resume(&t->history, t->stage, err));
    t->first_step = t->saved_step = steps_done(t);
    t->start_s = t->saved_s = clock_now_s();
    if (t->first_step)
        log_info("resuming after step %llu", (unsigned long long)t->first_step);
    show_progress(t, NAN);
    while (!finished(t))
        TRY(take_step(t, err));
    return DROVER_OK;
}

static drover_status train_to_the_end(training *t, drover_error *err) {
    TRY(train(t, err));
    TRY(stage_history_finish(&t->history, t->stage, err));
    return stage_setup_save(t->stage, err);
}

/* The rung's loss stays out of the history, so that the stage goes on as if it had never paused. A trial that
 * diverges is not a failure of the search: it loses. */
static drover_status train_to_a_rung(training *t, drover_error *err) {
    double loss;
    drover_status status = train(t, err);
    if (status == DROVER_ERROR_FAILED) {
        log_warning("%s", err->message);
        return job_pause(t->stage->job, steps_done(t), INFINITY, NULL, err);
    }
    TRY(status);
    TRY(stage_eval_loss(t->stage, &loss, &(drover_rewards){0}, err));
    file_writer state;
    TRY(stage_checkpoint_write(&t->history, t->stage, &state, err));
    return job_pause(t->stage->job, steps_done(t), loss, &state, err);
}

drover_status job_run_stage(job_context *job, drover_error *err) {
    stage_setup stage;
    training t = {.stage = &stage};
    drover_status status = stage_setup_open(&stage, job, err);
    if (status == DROVER_OK)
        status = job_leader(job)             ? stage_team_help(&stage, err)
                 : stage.spec->pause_divisor ? train_to_a_rung(&t, err)
                                             : train_to_the_end(&t, err);
    stage_history_free(&t.history);
    stage_setup_free(&stage);
    return status;
}
