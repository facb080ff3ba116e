/* The words for the enums of base.proto, as a config spells them, for modules that do not use the engine. */
#ifndef DROVER_PROTO_NAMES_H
#define DROVER_PROTO_NAMES_H

#include "proto/schemas/base.pb-c.h"

/* Unpacking has refused any other value. */
static inline const char *names_precision(Drover__Precision precision) {
    static const char *const names[] = {"fp32",      "bf16",      "fp16",  "int8", "pure_bf16",
                                        "pure_fp16", "as_stored", "int16", "int4"};
    return names[precision];
}

static inline const char *names_backend(Drover__Backend backend) {
    return backend == DROVER__BACKEND__BACKEND_BLAS ? "blas" : "native";
}

#endif
