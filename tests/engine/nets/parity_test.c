/* Both nets beside PyTorch's results in float64, from scripts/reference/tiny_nets.py. */
#include <drover/nets.h>

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/arena.h"
#include "engine/formats/weights.h"
#include "tests/support/test.h"

enum { RESNET18, SEQ2SEQ, IMAGES = 4, PAIRS = 5, UPDATES = 4 };

typedef struct {
    int kind;
    arena memory;
    weights *file;
    drover_context *ctx;
    drover_net *net;
    const drover_net_array *arrays;
    size_t array_count;
    drover_sentence_pair pairs[PAIRS];
} fixture;

/* `count` may be NULL. */
static const void *stored(fixture *f, const char *prefix, const char *name, size_t *count) {
    const weights_tensor *t = weights_find(f->file, arena_printf(&f->memory, "%s%s", prefix, name));
    ck_assert_msg(t, "the fixture has no %s%s", prefix, name);
    void *values = arena_array(&f->memory, t->rows * t->row_elements, weights_dtype_size(t->dtype));
    ASSERT_OK(weights_read_raw(f->file, t, 0, t->rows, values, &test_err));
    if (count)
        *count = t->rows * t->row_elements;
    return values;
}

static fixture open_fixture(int kind, drover_context_options context, drover_precision precision,
                            float dropout) {
    fixture f = {.kind = kind};
    drover_files files;
    ASSERT_OK(drover_files_from_folder(TEST_FIXTURES "/nets", &files, &test_err));
    ASSERT_OK(weights_open(&files, kind == RESNET18 ? "resnet18" : "seq2seq", &f.file, &test_err));
    drover_files_free(&files);
    ASSERT_OK(drover_context_create(&context, &f.ctx, &test_err));
    drover_net_options options = {precision, 1};
    if (kind == RESNET18) {
        ASSERT_OK(drover_resnet18_create(f.ctx, &options, &(drover_resnet18_config){37, 3, 5, 3}, &f.net,
                                         &test_err));
    } else {
        drover_seq2seq_config config = {23, 19, 2, 18, dropout, 0};
        ASSERT_OK(drover_seq2seq_create(f.ctx, &options, &config, &f.net, &test_err));
        const int32_t *words = stored(&f, "", "words", NULL);
        const uint32_t *lengths = stored(&f, "", "lengths", NULL);
        for (size_t i = 0; i < PAIRS; i++, words += lengths[0] + lengths[1], lengths += 2)
            f.pairs[i] = (drover_sentence_pair){words, words + lengths[0], lengths[0], lengths[1]};
    }
    f.arrays = drover_net_arrays(f.net, &f.array_count);
    for (const drover_net_array *a = f.arrays; a < f.arrays + f.array_count; a++) {
        size_t count = 0;
        const float *values = stored(&f, "", a->name, &count);
        ck_assert_uint_eq(count, a->rows * a->cols);
        memcpy(a->values, values, count * sizeof *values);
    }
    return f;
}

static void close_fixture(fixture *f) {
    drover_net_free(f->net);
    drover_context_free(f->ctx);
    weights_close(f->file);
    arena_free(&f->memory);
}

static drover_tensor *logits(fixture *f) {
    if (f->kind == SEQ2SEQ)
        return drover_seq2seq_logits(f->net, f->pairs, PAIRS);
    drover_tensor *x =
        drover_tensor_from(f->ctx, DROVER_DTYPE_UINT8, stored(f, "", "images", NULL), IMAGES, 37 * 37 * 3);
    x = drover_tensor_cast(f->ctx, x, drover_net_arithmetic(f->net).activations);
    return drover_net_forward(f->net, drover_tensor_scale(f->ctx, x, 1.0F / 256));
}

static float loss_and_gradient(fixture *f) {
    float loss = NAN;
    drover_graph_begin(f->ctx, true);
    drover_tensor_read(f->ctx,
                       f->kind == SEQ2SEQ ? drover_seq2seq_loss(f->net, f->pairs, PAIRS)
                                          : drover_net_loss(f->net, logits(f), stored(f, "", "labels", NULL)),
                       &loss);
    ASSERT_OK(drover_net_backward(f->net, &test_err));
    return loss;
}

static void update(const fixture *f) {
    ck_assert(isfinite(drover_net_update(f->net, 1e-3, f->kind == SEQ2SEQ ? 1 : 0)));
}

/* The relative L2 error of `ours` over `scale`. */
static double error(fixture *f, const char *prefix, const char *name, const float *ours, double scale) {
    size_t count = 0;
    const float *theirs = stored(f, prefix, name, &count);
    double gaps = 0, sizes = 0;
    for (size_t i = 0; i < count; i++) {
        gaps += pow(ours[i] / scale - theirs[i], 2);
        sizes += pow(theirs[i], 2);
    }
    return sqrt(gaps / sizes);
}

static double inference_error(fixture *f) {
    drover_graph_begin(f->ctx, false);
    drover_tensor *found = drover_tensor_cast(f->ctx, logits(f), DROVER_DTYPE_FP32);
    ASSERT_OK(drover_graph_status(f->ctx, &test_err));
    return error(f, "", "logits", drover_tensor_row(found, 0), 1);
}

TEST_LOOP(logits_loss_every_gradient_and_adams_updates_match, 4) {
    fixture f = open_fixture(_i % 2, (drover_context_options){2, _i / 2, NULL}, DROVER_PRECISION_FP32, 0);
    ck_assert_double_lt(inference_error(&f), 1e-5);
    const float *losses = stored(&f, "", "losses", NULL);
    ck_assert_float_eq_tol(loss_and_gradient(&f), losses[0], 1e-5F * losses[0]);
    for (const drover_net_array *a = f.arrays; a < f.arrays + f.array_count; a++) {
        double gap = a->trains ? error(&f, "gradient.", a->name, a->gradient, 1)
                               : error(&f, "after.", a->name, a->values, 1);
        ck_assert_msg(gap < 1e-4, "%s is off by %g", a->name, gap);
    }
    /* The file's other tensors are its two inputs, the logits and the losses. */
    ck_assert_uint_eq(weights_count(f.file), 2 * f.array_count + 4);
    for (size_t step = 1; step < UPDATES; step++) {
        update(&f);
        ck_assert_float_eq_tol(loss_and_gradient(&f), losses[step], 1e-4F * losses[step]);
    }
    close_fixture(&f);
}

TEST_LOOP(each_half_precision_is_off_by_about_its_rounding, 8) {
    static const drover_precision precisions[] = {DROVER_PRECISION_FP16, DROVER_PRECISION_PURE_FP16,
                                                  DROVER_PRECISION_BF16, DROVER_PRECISION_PURE_BF16};
    double unit = _i / 2 < 2 ? 0x1p-11 : 0x1p-8;
    fixture f = open_fixture(_i % 2, (drover_context_options){.threads = 1}, precisions[_i / 2], 0);
    double gap = inference_error(&f);
    ck_assert_msg(gap > unit / 20 && gap < unit * 8, "the logits are off by %g units", gap / unit);
    float expected = *(const float *)stored(&f, "", "losses", NULL);
    ck_assert_double_eq_tol(loss_and_gradient(&f), expected, 8 * unit * expected);
    /* In ResNet-18, a ReLU that flips changes a gradient by much more than a rounding. */
    for (const drover_net_array *a = f.arrays; f.kind == SEQ2SEQ && a < f.arrays + f.array_count; a++) {
        gap = error(&f, "gradient.", a->name, a->gradient, drover_net_loss_scale(f.net));
        ck_assert_msg(gap > unit / 20 && gap < unit * 8, "%s is off by %g units", a->name, gap / unit);
    }
    close_fixture(&f);
}

TEST_LOOP(training_gives_the_same_bytes_on_any_threads_and_kernels, 4) {
    drover_precision precision = _i / 2 ? DROVER_PRECISION_PURE_BF16 : DROVER_PRECISION_FP32;
    fixture f[] = {
        open_fixture(_i % 2, (drover_context_options){.threads = 1, .isa = "scalar"}, precision, 0.3F),
        open_fixture(_i % 2, (drover_context_options){.threads = 3}, precision, 0.3F)};
    for (size_t step = 0; step < 2; step++) {
        ck_assert_float_eq(loss_and_gradient(&f[0]), loss_and_gradient(&f[1]));
        update(&f[0]);
        update(&f[1]);
    }
    for (size_t i = 0; i < f[0].array_count; i++) {
        const drover_net_array *a = &f[0].arrays[i];
        ck_assert_msg(memcmp(a->values, f[1].arrays[i].values, a->rows * a->cols * sizeof(float)) == 0,
                      "%s differs", a->name);
    }
    close_fixture(&f[0]);
    close_fixture(&f[1]);
}

TEST(dropout_changes_with_each_update_and_is_off_in_inference) {
    fixture f = open_fixture(SEQ2SEQ, (drover_context_options){.threads = 1}, DROVER_PRECISION_FP32, 0.3F);
    float first = loss_and_gradient(&f);
    ck_assert_float_eq(loss_and_gradient(&f), first);
    drover_net_update(f.net, 0, 0);
    ck_assert_float_ne(loss_and_gradient(&f), first);
    ck_assert_double_lt(inference_error(&f), 1e-5);
    close_fixture(&f);
}

/* Copies of a batch have its mean gradient, and these have logits for several chunks. */
TEST(a_large_batch_has_the_gradient_of_its_parts) {
    fixture f = open_fixture(SEQ2SEQ, (drover_context_options){.threads = 2}, DROVER_PRECISION_FP32, 0);
    drover_sentence_pair pairs[31 * PAIRS];
    for (size_t i = 0; i < ARRAY_COUNT(pairs); i++)
        pairs[i] = f.pairs[i % PAIRS];
    drover_graph_begin(f.ctx, true);
    drover_seq2seq_loss(f.net, pairs, ARRAY_COUNT(pairs));
    ASSERT_OK(drover_net_backward(f.net, &test_err));
    for (const drover_net_array *a = f.arrays; a < f.arrays + f.array_count; a++)
        ck_assert_msg(error(&f, "gradient.", a->name, a->gradient, 1) < 1e-4, "%s is off", a->name);
    close_fixture(&f);
}
