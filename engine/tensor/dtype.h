/* What each type and each precision means: the two tables that all else consults. */
#ifndef DROVER_ENGINE_TENSOR_DTYPE_H
#define DROVER_ENGINE_TENSOR_DTYPE_H

#include "engine/kernels/kernels.h"

#include <drover/context.h>

/* For a floating type, or int8. */
kernel_form dtype_form(drover_dtype dtype);

/* The types of the frozen weights and of the activations. `precision` must have been resolved. */
drover_dtype precision_storage(drover_precision precision);
drover_dtype precision_activations(drover_precision precision);

#endif
