#include "worker/jobs/sweep/probe.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <drover/eval.h>

#include "common/json.h"

#define RECORDED_LOGITS 50e6 /* 200 MB of scratch space. */
#define LAYER_PIECE 1024

struct sweep_probe {
    FILE *file;
    bool record;
    drover_status status;
    drover_error error;

    sweep_predicts what;
    size_t width;
    double sampled_share;
    float *scratch; /* [width] */

    uint64_t predictions, agreements, non_finite, samples, targets, correct;
    double divergence_sum, loss_sum, gradient_error;
    json_t *layer_errors;
};

drover_status sweep_probe_open(const char *path, bool record, sweep_probe **out, drover_error *err) {
    sweep_probe *probe = calloc(1, sizeof *probe);
    if (!probe)
        return error_memory(err);
    probe->file = fopen(path, record ? "wbe" : "rbe");
    if (!probe->file) {
        free(probe);
        return error_errno(err, "cannot open %s", path);
    }
    probe->record = record;
    probe->gradient_error = NAN;
    probe->layer_errors = json_array();
    *out = probe;
    return DROVER_OK;
}

/* Leaves fp32's counterpart of `ours` in `theirs`. */
static bool exchange(sweep_probe *probe, const void *ours, void *theirs, size_t size) {
    if (probe->status != DROVER_OK)
        return false;
    if (probe->record) {
        memcpy(theirs, ours, size);
        if (fwrite(ours, size, 1, probe->file) != 1)
            probe->status = error_errno(&probe->error, "cannot record the outputs of fp32");
    } else if (fread(theirs, size, 1, probe->file) != 1) {
        probe->status = error_set(&probe->error, DROVER_ERROR_FAILED, "fp32 gave fewer outputs than this");
    }
    return probe->status == DROVER_OK;
}

void sweep_probe_expect(sweep_probe *probe, sweep_predicts what, uint64_t count, size_t width) {
    probe->what = what;
    probe->width = width;
    probe->sampled_share = RECORDED_LOGITS / ((double)count * (double)width);
    probe->scratch = malloc(width * sizeof *probe->scratch);
    if (!probe->scratch)
        probe->status = error_memory(&probe->error);
}

/* -1 if any logit is not finite. */
static int32_t highest(const float *logits, size_t count) {
    int32_t best = 0;
    float top = logits[0];
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(logits[i]))
            return -1;
        if (logits[i] > top) {
            top = logits[i];
            best = (int32_t)i;
        }
    }
    return best;
}

/* KL(softmax p || softmax q). The sums are in double, since the answer may be below fp32's rounding. */
static double divergence(const float *p, float p_top, const float *q, float q_top, size_t count) {
    double p_sum = 0;
    double q_sum = 0;
    double gap = 0;
    for (size_t i = 0; i < count; i++) {
        float a = p[i] - p_top;
        float b = q[i] - q_top;
        double weight = expf(a);
        p_sum += weight;
        q_sum += expf(b);
        gap += weight * ((double)a - b);
    }
    return fmax(0, gap / p_sum + log(q_sum / p_sum));
}

/* Multiples of the golden ratio spread evenly, and fall in step with no row length. */
static bool is_sampled(const sweep_probe *probe) {
    return (uint32_t)(probe->predictions * 2654435769U) < probe->sampled_share * 0x1p32;
}

void sweep_probe_logits(sweep_probe *probe, const float *logits, int32_t target) {
    int32_t best = highest(logits, probe->width);
    int32_t their_best = -1;
    if (!exchange(probe, &best, &their_best, sizeof best))
        return;
    if (is_sampled(probe) && exchange(probe, logits, probe->scratch, probe->width * sizeof *logits)) {
        probe->samples++;
        if (best < 0 || their_best < 0) {
            probe->divergence_sum = NAN;
        } else if (!probe->record) {
            const float *theirs = probe->scratch;
            probe->divergence_sum +=
                divergence(theirs, theirs[their_best], logits, logits[best], probe->width);
        }
    }
    probe->predictions++;
    probe->non_finite += best < 0;
    probe->agreements += best >= 0 && best == their_best;
    if (target >= 0) {
        drover_log_softmax(logits, probe->width, probe->scratch);
        probe->loss_sum -= best < 0 ? NAN : probe->scratch[target];
        probe->correct += best == target;
        probe->targets++;
    }
}

/* |ours - fp32's| / |fp32's|, in the L2 norm. */
static double relative_error(sweep_probe *probe, const float *values, size_t count) {
    double error = 0;
    double size = 0;
    for (size_t start = 0; start < count; start += LAYER_PIECE) {
        float theirs[LAYER_PIECE];
        size_t piece = count - start < LAYER_PIECE ? count - start : LAYER_PIECE;
        if (!exchange(probe, values + start, theirs, piece * sizeof *values))
            return NAN;
        for (size_t i = 0; i < piece; i++) {
            double gap = (double)values[start + i] - theirs[i];
            error += gap * gap;
            size += (double)theirs[i] * theirs[i];
        }
    }
    return error == 0 ? 0 : sqrt(error / size);
}

void sweep_probe_layer(sweep_probe *probe, const float *values, size_t count) {
    if (json_array_append_new(probe->layer_errors, json_from_double(relative_error(probe, values, count))) !=
        0)
        probe->status = error_memory(&probe->error);
}

void sweep_probe_gradient(sweep_probe *probe, const float *values, size_t count) {
    probe->gradient_error = relative_error(probe, values, count);
}

static double mean(double sum, uint64_t count) {
    return count ? sum / (double)count : NAN;
}

static json_t *describe(const sweep_probe *probe) {
    bool tokens = probe->what == SWEEP_PREDICTS_TOKENS;
    return json_pack("{so so so so sI sI sO so}", "kl_to_fp32",
                     json_from_double(mean(probe->divergence_sum, probe->samples)), "top1_agreement",
                     json_from_double(mean((double)probe->agreements, probe->predictions)), "perplexity",
                     json_from_double(tokens ? exp(mean(probe->loss_sum, probe->targets)) : NAN), "accuracy",
                     json_from_double(tokens ? NAN : mean((double)probe->correct, probe->targets)),
                     "predictions", (json_int_t)probe->predictions, "non_finite",
                     (json_int_t)probe->non_finite, "layer_errors", probe->layer_errors, "gradient_error",
                     json_from_double(probe->gradient_error));
}

drover_status sweep_probe_finish(sweep_probe *probe, json_t **quality, drover_error *err) {
    if (fclose(probe->file) != 0 && probe->status == DROVER_OK)
        probe->status = error_errno(&probe->error, "cannot record the outputs of fp32");
    drover_status status = probe->status;
    *quality = status == DROVER_OK ? describe(probe) : NULL;
    if (status != DROVER_OK)
        *err = probe->error;
    else if (!*quality)
        status = error_memory(err);
    json_decref(probe->layer_errors);
    free(probe->scratch);
    free(probe);
    return status;
}
