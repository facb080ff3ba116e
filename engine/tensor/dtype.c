#include "engine/tensor/dtype.h"

#include "common/error.h"
#include "engine/tensor/context.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name;
    size_t size;
    bool floating;
} dtypes[] = {
    [DROVER_DTYPE_FP32] = {"fp32", 4, true},    [DROVER_DTYPE_BF16] = {"bf16", 2, true},
    [DROVER_DTYPE_FP16] = {"fp16", 2, true},    [DROVER_DTYPE_INT8] = {"int8", 1, false},
    [DROVER_DTYPE_UINT8] = {"uint8", 1, false}, [DROVER_DTYPE_INT32] = {"int32", 4, false},
    [DROVER_DTYPE_INT16] = {"int16", 2, false}, [DROVER_DTYPE_INT4] = {"int4", 0, false},
};

enum { FP32, BF16, FP16, INT16, INT8, INT8_HEAD, INT4, INT4_HEAD };

/* An lm_head's gradient nearly cancels over the vocabulary, and 8 bits would lose what is left. */
static const weight_format formats[] = {
    [FP32] = {DROVER_DTYPE_FP32, KERNEL_F32, 4, NULL},
    [BF16] = {DROVER_DTYPE_BF16, KERNEL_BF16, 4, NULL},
    [FP16] = {DROVER_DTYPE_FP16, KERNEL_F16, 2, NULL},
    [INT16] = {DROVER_DTYPE_INT16, KERNEL_INT16, 4, &formats[INT16]},
    [INT8] = {DROVER_DTYPE_INT8, KERNEL_INT8, 4, &formats[INT8]},
    [INT8_HEAD] = {DROVER_DTYPE_INT8, KERNEL_INT8_FINE, 4, &formats[INT16]},
    [INT4] = {DROVER_DTYPE_INT4, KERNEL_INT4, 4, NULL},
    [INT4_HEAD] = {DROVER_DTYPE_INT8, KERNEL_INT8_FINE, 4, NULL},
};

static const struct {
    const char *name;
    int formats[3]; /* by packed_role */
    drover_dtype activations;
} precisions[] = {
    [DROVER_PRECISION_FP32] = {"fp32", {FP32, FP32, FP32}, DROVER_DTYPE_FP32},
    [DROVER_PRECISION_BF16] = {"bf16", {BF16, BF16, FP32}, DROVER_DTYPE_FP32},
    [DROVER_PRECISION_FP16] = {"fp16", {FP16, FP16, FP32}, DROVER_DTYPE_FP32},
    [DROVER_PRECISION_INT8] = {"int8", {INT8, INT8_HEAD, FP32}, DROVER_DTYPE_FP32},
    [DROVER_PRECISION_PURE_BF16] = {"pure_bf16", {BF16, BF16, BF16}, DROVER_DTYPE_BF16},
    [DROVER_PRECISION_PURE_FP16] = {"pure_fp16", {FP16, FP16, FP16}, DROVER_DTYPE_FP16},
    [DROVER_PRECISION_AS_STORED] = {.name = "as_stored"},
    [DROVER_PRECISION_INT16] = {"int16", {INT16, INT16, FP32}, DROVER_DTYPE_FP32},
    [DROVER_PRECISION_INT4] = {"int4", {INT4, INT4_HEAD, FP32}, DROVER_DTYPE_FP32},
};

const char *drover_dtype_name(drover_dtype dtype) {
    return (size_t)dtype < ARRAY_COUNT(dtypes) ? dtypes[dtype].name : "unknown";
}

size_t drover_dtype_size(drover_dtype dtype) {
    return (size_t)dtype < ARRAY_COUNT(dtypes) ? dtypes[dtype].size : 0;
}

bool dtype_is_floating(drover_dtype dtype) {
    return (size_t)dtype < ARRAY_COUNT(dtypes) && dtypes[dtype].floating;
}

drover_dtype drover_dtype_promote(drover_dtype a, drover_dtype b) {
    if (a == b)
        return a;
    if (dtypes[a].floating != dtypes[b].floating)
        return dtypes[a].floating ? a : b;
    return dtypes[a].floating ? DROVER_DTYPE_FP32 : DROVER_DTYPE_INT32;
}

const char *drover_precision_name(drover_precision precision) {
    return (size_t)precision < ARRAY_COUNT(precisions) ? precisions[precision].name : "unknown";
}

drover_status drover_precision_parse(const char *name, drover_precision *precision, drover_error *err) {
    char known[96];
    for (size_t i = 0, used = 0; i < ARRAY_COUNT(precisions); i++) {
        if (strcmp(name, precisions[i].name) == 0) {
            *precision = (drover_precision)i;
            return DROVER_OK;
        }
        used +=
            (size_t)snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", precisions[i].name);
    }
    return error_input(err, "unknown precision '%s': expected one of %s", name, known);
}

drover_precision drover_precision_resolve(drover_precision precision, drover_dtype stored) {
    if (precision != DROVER_PRECISION_AS_STORED)
        return precision;
    if (stored == DROVER_DTYPE_BF16)
        return DROVER_PRECISION_PURE_BF16;
    return stored == DROVER_DTYPE_FP16 ? DROVER_PRECISION_PURE_FP16 : DROVER_PRECISION_FP32;
}

bool precision_is_resolved(drover_precision precision) {
    return (size_t)precision < ARRAY_COUNT(precisions) && precision != DROVER_PRECISION_AS_STORED;
}

const weight_format *precision_format(drover_precision precision, packed_role role) {
    assert(precision_is_resolved(precision));
    return &formats[precisions[precision].formats[role]];
}

drover_dtype precision_activations(drover_precision precision) {
    assert(precision_is_resolved(precision));
    return precisions[precision].activations;
}

bool precision_trains(drover_precision precision) {
    return precision_is_resolved(precision) &&
           dtypes[precision_format(precision, PACKED_LAYER)->storage].floating;
}

const char *drover_backend_name(drover_backend backend) {
    return backend == DROVER_BACKEND_BLAS ? "blas" : "native";
}

drover_status drover_backend_parse(const char *name, drover_backend *backend, drover_error *err) {
    if (strcmp(name, "native") != 0 && strcmp(name, "blas") != 0)
        return error_input(err, "unknown back end '%s': expected native or blas", name);
    *backend = strcmp(name, "blas") == 0 ? DROVER_BACKEND_BLAS : DROVER_BACKEND_NATIVE;
    return DROVER_OK;
}

drover_arithmetic drover_context_arithmetic(const drover_context *context, drover_precision precision) {
    const weight_format *format = precision_format(precision, PACKED_LAYER);
    drover_arithmetic result = {.storage = format->storage,
                                .arithmetic = DROVER_DTYPE_FP32,
                                .accumulator = DROVER_DTYPE_FP32,
                                .activations = precision_activations(precision)};
    if (context->blas) {
        snprintf(result.kernel, sizeof result.kernel, "openblas %s sgemm", context->blas->core);
        return result;
    }
    const char *instruction = "fma";
    if (kernel_is_integer(format->form)) {
        bool words = format->form == KERNEL_INT16;
        instruction = words ? context->kernels.word_instruction : context->kernels.byte_instruction;
        result.arithmetic = words ? DROVER_DTYPE_INT16 : DROVER_DTYPE_INT8;
        result.accumulator = DROVER_DTYPE_INT32;
    } else if (format->form == KERNEL_BF16 && context->kernels.multiply_pairs) {
        instruction = "vdpbf16ps";
        result.arithmetic = DROVER_DTYPE_BF16;
    }
    snprintf(result.kernel, sizeof result.kernel, "%s %s", context->kernels.name, instruction);
    return result;
}
