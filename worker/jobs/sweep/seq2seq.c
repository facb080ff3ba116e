/* A round is `train_steps` updates of the translation model. The pairs come in order of length, so neighbours
 * make a batch; every round takes the same batches, in the same shuffled order. */
#include "common/clock.h"
#include "common/random.h"
#include "worker/jobs/sweep/net.h"

enum { MAX_GRADIENT_NORM = 5, PROBE_PAIRS = 16 };

typedef struct {
    sweep_net n;
    const Drover__SweepTranslation *input;
    drover_sentence_pair *pairs, *batch;
    size_t pair_count;
    uint32_t *order; /* Of the round's batches. */
} translator;

static drover_status split_pairs(const sweep_trial *trial, translator *t, drover_error *err) {
    const Drover__SweepTranslation *input = t->input;
    uint64_t words = 0;
    bool empty = false;
    for (size_t i = 0; i < input->n_lengths; i++) {
        words += input->lengths[i];
        empty |= input->lengths[i] == 0;
    }
    t->pair_count = input->n_lengths / 2;
    if (empty || words != input->n_words || input->held_out >= t->pair_count ||
        trial->work->quality_rows > t->pair_count)
        return error_input(err, "the sweep job's sentence pairs do not add up");
    if (!(t->pairs = ARENA_NEW(job_memory(trial->job), drover_sentence_pair, t->pair_count)))
        return error_memory(err);
    const int32_t *next = input->words;
    for (size_t i = 0; i < t->pair_count; i++) {
        uint32_t source = input->lengths[2 * i], target = input->lengths[2 * i + 1];
        t->pairs[i] = (drover_sentence_pair){next, next + source, source, target};
        next += (size_t)source + target;
    }
    return DROVER_OK;
}

static drover_status open_translator(sweep_trial *trial, drover_error *err) {
    translator *t = trial->state;
    const Drover__SweepTranslation *input = t->input =
        sweep_net_input(trial, &drover__sweep_translation__descriptor, err);
    if (!input)
        return error_status(err);
    TRY(split_pairs(trial, t, err));
    uint32_t steps = trial->rounds->train_steps;
    t->batch = ARENA_NEW(job_memory(trial->job), drover_sentence_pair, trial->work->batch_size);
    t->order = ARENA_NEW(job_memory(trial->job), uint32_t, steps);
    if (!t->batch || !t->order)
        return error_memory(err);
    for (uint32_t i = 0; i < steps; i++)
        t->order[i] = i;
    random_shuffle(&(random_stream){.key = trial->rounds->seed}, t->order, steps);

    drover_net_options options = sweep_net_options(trial);
    drover_seq2seq_config config = {input->source_words, input->target_words,   input->num_layers,
                                    input->hidden_size,  (float)input->dropout, (float)input->init_scale};
    t->n.trains = true;
    TRY(drover_seq2seq_create(trial->context, &options, &config, &t->n.net, err));
    trial->arithmetic = drover_net_arithmetic(t->n.net);
    return DROVER_OK;
}

static drover_status train(sweep_trial *trial, drover_error *err) {
    translator *t = trial->state;
    size_t size = trial->work->batch_size, held_out = t->input->held_out;
    for (size_t i = 0; i < trial->rounds->train_steps; i++) {
        double started_s = clock_now_s();
        sweep_step step = {.samples = size};
        for (size_t j = 0; j < size; j++) {
            t->batch[j] = t->pairs[held_out + (t->order[i] * size + j) % (t->pair_count - held_out)];
            step.units += t->batch[j].target_length - 1;
        }
        step.reader_s = clock_now_s() - started_s;
        drover_graph_begin(trial->context, true);
        TRY(sweep_net_update(trial, &t->n, drover_seq2seq_loss(t->n.net, t->batch, size), MAX_GRADIENT_NORM,
                             started_s, step, err));
    }
    return DROVER_OK;
}

static drover_status probe_translator(sweep_trial *trial, sweep_probe *probe, drover_error *err) {
    const translator *t = trial->state;
    size_t count = trial->work->quality_rows, words = 0;
    int32_t *targets = ARENA_NEW(job_memory(trial->job), int32_t, t->input->n_words);
    if (!targets)
        return error_memory(err);
    for (size_t i = 0; i < count; i++)
        for (size_t at = 1; at < t->pairs[i].target_length; at++)
            targets[words++] = t->pairs[i].target[at];
    sweep_probe_expect(probe, SWEEP_PREDICTS_TOKENS, words, t->input->target_words);
    for (size_t first = 0; first < count; first += PROBE_PAIRS) {
        sweep_net_watch(&t->n, first == 0 ? probe : NULL);
        drover_graph_begin(trial->context, false);
        const drover_tensor *logits = drover_seq2seq_logits(
            t->n.net, t->pairs + first, count - first < PROBE_PAIRS ? count - first : PROBE_PAIRS);
        TRY(sweep_net_probe(trial, logits, targets, probe, err));
        targets += drover_tensor_rows(logits);
    }
    return sweep_net_describe(trial, &t->n, err);
}

const sweep_workload sweep_seq2seq = {"seq2seq",       "tokens", sizeof(translator),
                                      open_translator, train,    probe_translator};
