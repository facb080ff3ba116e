/* Networks in which every weight trains: three single layers, ResNet-18 and an LSTM translation model.
 *
 * A net borrows its context, and its calls add to that context's graph (<drover/tensor.h>). One update is
 * drover_graph_begin, a loss, drover_net_backward and drover_net_update. Weights are held in fp32 in every
 * precision; docs/nets.md says what each one rounds.
 */
#ifndef DROVER_NETS_H
#define DROVER_NETS_H

#include <drover/tensor.h>

#include <stdint.h>

typedef struct drover_net drover_net;

typedef struct {
    drover_precision precision; /* no integer one; as_stored is fp32 */
    uint64_t seed;              /* of the first weights, and of dropout */
} drover_net_options;

void drover_net_free(drover_net *net);

/* What really runs when a net multiplies. */
drover_arithmetic drover_net_arithmetic(const drover_net *net);

/* ---- Nets that map rows to rows ---- */

drover_status drover_linear_create(drover_context *context, const drover_net_options *options,
                                   uint32_t inputs, uint32_t outputs, drover_net **net, drover_error *err);
/* The rows are the steps of one sequence. */
drover_status drover_lstm_create(drover_context *context, const drover_net_options *options, uint32_t inputs,
                                 uint32_t hidden_size, drover_net **net, drover_error *err);
/* Unless it is `affine` it has buffers, and no parameters. */
drover_status drover_batch_norm_create(drover_context *context, const drover_net_options *options,
                                       uint32_t channels, bool affine, drover_net **net, drover_error *err);

typedef struct {
    uint32_t image_size, channels, classes;
    uint32_t width; /* the channels of the first stage; 0 is the usual 64 */
} drover_resnet18_config;

/* A row is a square image, as [y, x, channel]; its result is the logits. */
drover_status drover_resnet18_create(drover_context *context, const drover_net_options *options,
                                     const drover_resnet18_config *config, drover_net **net,
                                     drover_error *err);
/* An estimate from above, for any precision. */
uint64_t drover_resnet18_memory_bytes(const drover_resnet18_config *config, uint64_t images, bool training);

/* The result's type is the promotion of x's and of the net's activations. */
drover_tensor *drover_net_forward(drover_net *net, drover_tensor *x);
/* [1, 1], in the type of `logits`: the mean cross-entropy, given a label for each row. */
drover_tensor *drover_net_loss(drover_net *net, drover_tensor *logits, const int32_t *labels);

/* ---- Translation ---- */

typedef struct {
    uint32_t source_words, target_words, num_layers, hidden_size;
    float dropout, init_scale;
} drover_seq2seq_config;

/* The target starts with the start marker, and each later word of it is predicted. */
typedef struct {
    const int32_t *source, *target;
    uint32_t source_length, target_length;
} drover_sentence_pair;

drover_status drover_seq2seq_create(drover_context *context, const drover_net_options *options,
                                    const drover_seq2seq_config *config, drover_net **net, drover_error *err);
/* An estimate from above, for training in any precision on batches of `words` a side. */
uint64_t drover_seq2seq_memory_bytes(const drover_seq2seq_config *config, uint64_t words);

/* A row for each predicted word, pair after pair. */
drover_tensor *drover_seq2seq_logits(drover_net *net, const drover_sentence_pair *pairs, size_t count);
/* [1, 1]: their cross-entropy, summed over the words and averaged over the pairs. */
drover_tensor *drover_seq2seq_loss(drover_net *net, const drover_sentence_pair *pairs, size_t count);

/* ---- Training ---- */

/* Adds the gradient of the graph's losses, times the loss scale, to the arrays' gradients. */
drover_status drover_net_backward(drover_net *net, drover_error *err);

/* One step of Adam with PyTorch's betas and epsilon, after clipping the gradient's norm unless `max_norm` is
 * 0. It zeroes the gradients, and returns their norm without the loss scale. If that is not finite, no weight
 * changes. */
double drover_net_update(drover_net *net, double learning_rate, double max_norm);

/* 1, but in fp16 and pure_fp16. There it starts at 1024, halves (down to 1) when an update is skipped, and
 * doubles after 2,000 in a row that are not. */
float drover_net_loss_scale(const drover_net *net);

/* ---- Looking inside ---- */

/* A matrix is [outputs, inputs], and a convolution's weight [y * x * inputs, outputs]. */
typedef struct {
    const char *name;
    size_t rows, cols;
    bool trains;     /* a parameter, and not a buffer */
    float *values;   /* may be written to between graphs */
    float *gradient; /* NULL in a buffer, and until the first training graph */
} drover_net_array;

const drover_net_array *drover_net_arrays(const drover_net *net, size_t *count);

/* Until it is set to NULL, `show` gets the output of each layer of ResNet-18 and of the translation model. */
typedef void drover_net_show_fn(void *user, const float *values, size_t count);
void drover_net_watch(drover_net *net, drover_net_show_fn *show, void *user);

#endif
