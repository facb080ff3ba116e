/* The engine's context: its threads, its working memory and the kernels chosen for this CPU.
 *
 * A context serves one call at a time, from any thread, and does not survive fork(). On the native
 * back end no result depends on the number of threads or on the kernel set.
 *
 * Nor does it depend on the caller's floating-point mode: a call sets the default one, and restores the
 * caller's when it returns. A callback runs in the default mode, and must leave it so.
 */
#ifndef DROVER_CONTEXT_H
#define DROVER_CONTEXT_H

#include <drover/error.h>

#include <stdbool.h>
#include <stddef.h>

/* Rises whenever the same inputs may give other bytes than they did before. */
#define DROVER_NUMERICS_VERSION 2

#define DROVER_MAX_THREADS 1024

typedef enum {
    DROVER_DTYPE_FP32,
    DROVER_DTYPE_BF16,
    DROVER_DTYPE_FP16,
    DROVER_DTYPE_INT8,
    DROVER_DTYPE_UINT8,
    DROVER_DTYPE_INT32,
    DROVER_DTYPE_INT16, /* these two are of frozen weights, and no tensor has them */
    DROVER_DTYPE_INT4
} drover_dtype;

/* How the products with frozen weights are done; docs/precision.md defines each. */
typedef enum {
    DROVER_PRECISION_FP32,
    DROVER_PRECISION_BF16,
    DROVER_PRECISION_FP16,
    DROVER_PRECISION_INT8,
    DROVER_PRECISION_PURE_BF16, /* these two keep activations in 16 bits as well */
    DROVER_PRECISION_PURE_FP16,
    DROVER_PRECISION_AS_STORED, /* see drover_precision_resolve */
    DROVER_PRECISION_INT16,
    DROVER_PRECISION_INT4
} drover_precision;

typedef enum { DROVER_BACKEND_NATIVE, DROVER_BACKEND_BLAS } drover_backend;

/* Names are static, and spelt as in a config: "bf16", "pure_fp16", "blas". */
const char *drover_dtype_name(drover_dtype dtype);
const char *drover_precision_name(drover_precision precision);
const char *drover_backend_name(drover_backend backend);

/* The error for an unknown name lists the known ones. */
drover_status drover_precision_parse(const char *name, drover_precision *precision, drover_error *err);
drover_status drover_backend_parse(const char *name, drover_backend *backend, drover_error *err);

/* In bytes; 0 for int4. */
size_t drover_dtype_size(drover_dtype dtype);

/* The type of a result that is computed from an `a` and a `b`, in either order. A scalar operand
 * has no say. Two different floating types give fp32; an integer type gives way to a floating one. */
drover_dtype drover_dtype_promote(drover_dtype a, drover_dtype b);

/* Turns as_stored into pure_bf16, pure_fp16 or fp32; returns any other precision as it is. */
drover_precision drover_precision_resolve(drover_precision precision, drover_dtype stored);

typedef struct drover_context drover_context;

/* Zero is each field's default. */
typedef struct {
    unsigned threads; /* the caller's included; 0 is every CPU that the process may use */
    drover_backend backend;
    const char *isa; /* "scalar", "avx2", "avx512" or "neon"; NULL is $DROVER_ISA, else the best here */
} drover_context_options;

/* `options` may be NULL. Asking for a kernel set that this CPU cannot run is an error. */
drover_status drover_context_create(const drover_context_options *options, drover_context **context,
                                    drover_error *err);
void drover_context_free(drover_context *context);

unsigned drover_context_threads(const drover_context *context);
drover_backend drover_context_backend(const drover_context *context);
const char *drover_context_isa(const drover_context *context);

/* The name of the kernel set that a default context would get, or NULL if $DROVER_ISA is refused. */
const char *drover_default_isa(void);

/* What really runs when a layer multiplies by its frozen weights. */
typedef struct {
    drover_dtype storage;     /* of the weights in memory */
    drover_dtype arithmetic;  /* of the operands of the CPU's multiply instruction */
    drover_dtype accumulator; /* of its sums */
    drover_dtype activations; /* of what passes between ops */
    char kernel[64];          /* "avx2 fma", "avx512 vdpbf16ps", "openblas Zen sgemm" */
} drover_arithmetic;

/* `precision` must have been resolved. */
drover_arithmetic drover_context_arithmetic(const drover_context *context, drover_precision precision);

#endif
