/* Frozen weights as vectors: weight.h, VEC_WIDTH columns at a time. */
#ifndef DROVER_ENGINE_KERNELS_VECTOR_WEIGHTS_H
#define DROVER_ENGINE_KERNELS_VECTOR_WEIGHTS_H

/* Vector `v` of the panel's columns at k = quad + i, where `quad` is a multiple of 4 and i < 4. */
KERNEL_INLINE vec weight_vec(kernel_form form, const char *panel, size_t quad, size_t i, size_t v) {
    size_t within = v * sizeof(vec);
    switch (form) {
    case KERNEL_F32: return vec_load(panel + (quad + i) * KERNEL_LINE + within);
    case KERNEL_BF16: return vec_half(vec_load(panel + quad * 32 + i / 2 * KERNEL_LINE + within), i);
    case KERNEL_F16: return vec_load_fp16(panel + (quad + i) * 32 + within / 2);
    default: break;
    }
    uvec cells = (uvec)vec_load(weight_line(form, panel, quad + i) + within);
    ivec integers = form == KERNEL_INT16  ? (ivec)(cells << (16 - i % 2 * 16)) >> 16
                    : form == KERNEL_INT4 ? (ivec)(cells >> (8 * i + (quad & 4)) & 0xfU) - weight_bias(form)
                                          : (ivec)(cells >> 8 * i & 0xffU) - weight_bias(form);
    return __builtin_convertvector(integers, vec) * weight_scales(form, panel, quad, v);
}

#endif
