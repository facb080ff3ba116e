/* A round classifies one batch: by the model's head, by a decoder's answer words, or else by a seeded head.
 */
#include "worker/jobs/sweep/model.h"

typedef struct {
    sweep_model m;
    float *logits;
} classifier;

static drover_status open_classifier(sweep_trial *trial, drover_error *err) {
    classifier *c = trial->state;
    TRY(sweep_model_open(trial, &c->m, err));
    if (sweep_model_classes(trial, &c->m) == 0)
        TRY(sweep_model_add_adapter(trial, &c->m, err));
    c->logits =
        ARENA_NEW(job_memory(trial->job), float, trial->work->batch_size *sweep_model_classes(trial, &c->m));
    return arena_status(job_memory(trial->job), err);
}

static drover_status classify(sweep_trial *trial, drover_error *err) {
    const classifier *c = trial->state;
    for (size_t i = 0; i < trial->work->batch_size; i++)
        trial->units += c->m.batch[i].length;
    return sweep_model_classify(trial, &c->m, c->m.batch, trial->work->batch_size, c->logits, err);
}

static drover_status probe_classifier(sweep_trial *trial, sweep_probe *probe, drover_error *err) {
    const classifier *c = trial->state;
    return sweep_model_probe_classes(trial, &c->m, probe, err);
}

const sweep_workload sweep_classify = {"classify",      "tokens", sizeof(classifier),
                                       open_classifier, classify, probe_classifier};
