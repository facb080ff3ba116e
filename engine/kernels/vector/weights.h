/* Frozen weights as vectors: weight.h, VEC_WIDTH columns at a time. */
#ifndef DROVER_ENGINE_KERNELS_VECTOR_WEIGHTS_H
#define DROVER_ENGINE_KERNELS_VECTOR_WEIGHTS_H

/* Vector `v` of the panel's columns at k = quad + i, where `quad` is a multiple of 4 and i < 4. */
KERNEL_INLINE vec weight_vec(kernel_form form, const char *panel, size_t quad, size_t i, size_t v) {
    size_t within = v * sizeof(vec);
    switch (form) {
    case KERNEL_BF16: return vec_half(vec_load(panel + quad * 32 + i / 2 * KERNEL_LINE + within), i);
    case KERNEL_F16: return vec_load_fp16(panel + (quad + i) * 32 + within / 2);
    case KERNEL_INT8: {
        uvec scales = (uvec)vec_load(weight_scale_line(panel, quad) + within);
        uvec bytes = (uvec)vec_load(weight_byte_line(panel, quad) + within);
        vec scale = (vec)((scales << (quad & KERNEL_BLOCK ? 0 : 16)) & FLOAT_HIGH_HALF);
        return __builtin_convertvector((ivec)(bytes << (24 - 8 * i)) >> 24, vec) * scale;
    }
    default: return vec_load(panel + (quad + i) * KERNEL_LINE + within);
    }
}

#endif
