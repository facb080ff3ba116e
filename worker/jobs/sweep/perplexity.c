/* A round scores one batch. The perplexity itself comes from the probe, which reads every row once. */
#include "worker/jobs/sweep/model.h"

typedef struct {
    sweep_model m;
    drover_row_loss *losses;
} scorer;

static drover_status open_scorer(sweep_trial *trial, drover_error *err) {
    scorer *s = trial->state;
    TRY(sweep_model_open(trial, &s->m, err));
    s->losses = ARENA_NEW(job_memory(trial->job), drover_row_loss, trial->work->batch_size);
    return arena_status(job_memory(trial->job), err);
}

static drover_status score(sweep_trial *trial, drover_error *err) {
    const scorer *s = trial->state;
    TRY(drover_eval_loss(s->m.model, s->m.batch, trial->work->batch_size, s->losses, err));
    for (size_t i = 0; i < trial->work->batch_size; i++)
        trial->units += s->losses[i].targets;
    return DROVER_OK;
}

static drover_status probe_scorer(sweep_trial *trial, sweep_probe *probe, drover_error *err) {
    const scorer *s = trial->state;
    return sweep_model_probe_tokens(trial, &s->m, probe, err);
}

const sweep_workload sweep_perplexity = {"perplexity", "tokens", sizeof(scorer),
                                         open_scorer,  score,    probe_scorer};
