#include "engine/eval/sample.h"

#include "engine/kernels/portable_math.h"
#include "engine/tensor/context.h"

static bool likelier(const sample_candidate *a, const sample_candidate *b) {
    return a->weight != b->weight ? a->weight > b->weight : a->token < b->token;
}

static void sift_down(sample_candidate *heap, size_t count, size_t index) {
    sample_candidate moving = heap[index];
    for (size_t child = 2 * index + 1; child < count; child = 2 * index + 1) {
        if (child + 1 < count && likelier(&heap[child + 1], &heap[child]))
            child++;
        if (!likelier(&heap[child], &moving))
            break;
        heap[index] = heap[child];
        index = child;
    }
    heap[index] = moving;
}

/* Moves the likeliest candidates to the array's end, until there are `limit` of them or they weigh
 * `enough`. Returns how many, and their weight in `*total`. A heap spares sorting the whole vocabulary. */
static size_t keep_likeliest(sample_candidate *heap, size_t count, size_t limit, double enough,
                             double *total) {
    for (size_t i = count / 2; i-- > 0;)
        sift_down(heap, count, i);
    size_t kept = 0;
    *total = 0;
    while (kept < limit && (kept == 0 || *total < enough)) {
        sample_candidate top = heap[0];
        size_t rest = count - ++kept;
        heap[0] = heap[rest];
        sift_down(heap, rest, 0);
        heap[rest] = top;
        *total += top.weight;
    }
    return kept;
}

typedef struct {
    const float *logits;
    double largest, temperature;
    sample_candidate *candidates;
} weighing;

static void weigh(void *user, size_t first, size_t end) {
    const weighing *job = user;
    for (size_t i = first; i < end; i++)
        job->candidates[i] =
            (sample_candidate){portable_exp((job->logits[i] - job->largest) / job->temperature), (int32_t)i};
}

int32_t sample_token(drover_context *ctx, const float *logits, size_t count, float largest,
                     const drover_generate_options *options, double uniform, sample_candidate *scratch) {
    enum { EXP_COST = 64 }; /* in floats' worth of work */
    context_for(ctx, count, EXP_COST, weigh, &(weighing){logits, largest, options->temperature, scratch});
    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += scratch[i].weight;
    sample_candidate *end = scratch + count;
    if (options->top_k > 0 && options->top_k < count)
        count = keep_likeliest(end - count, count, options->top_k, total, &total);
    if (options->top_p > 0 && options->top_p < 1)
        count = keep_likeliest(end - count, count, count, options->top_p * total, &total);

    const sample_candidate *chosen = end - count;
    double left = uniform * total;
    for (; chosen + 1 < end && left >= chosen->weight; chosen++)
        left -= chosen->weight;
    return chosen->token;
}
