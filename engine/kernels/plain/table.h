/* The end of each set's file: adds the plain kernels to those that it defined, and lists them all. */
#include "engine/kernels/plain/convert.h"
#include "engine/kernels/plain/elements.h"
#include "engine/kernels/plain/sums.h"
#include "engine/kernels/sets.h"

#include "engine/kernels/plain/pack.h"

#define KERNEL_TABLE(set_name, for_bytes, for_words)                                                         \
    {                                                                                                        \
        .name = (set_name), .byte_instruction = (for_bytes), .word_instruction = (for_words),                \
        .multiply = {multiply_f32, multiply_bf16, multiply_f16}, .multiply_bytes = multiply_bytes,           \
        .multiply_words = multiply_words, .bf16_operand = bf16_operand, .bf16_pairs = bf16_pairs,            \
        .quantize = quantize, .pack = pack, .unpack = unpack, .unpack_transposed = unpack_transposed,        \
        .pair_up = pair_up, .transpose = transpose, .narrow = narrow, .widen = widen, .add = add,            \
        .times = times, .scale = scale, .activate = activate, .activate_backward = activate_backward,        \
        .finish = finish, .dropout = dropout, .rotate = rotate, .adamw = adamw, .norm = norm,                \
        .norm_backward = norm_backward, .dot = dot, .max = max, .exp_sum = exp_sum, .softmax = softmax,      \
        .softmax_backward = softmax_backward,                                                                \
    }
