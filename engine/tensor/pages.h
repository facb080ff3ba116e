/* Large memory, on huge pages where the system gives them: fewer faults when a model loads, and fewer
 * misses in address translation when its weights stream. Safe from any thread.
 *
 * A model is hundreds of matrices that are each smaller than a huge page, so pieces are cut from shared
 * slabs. A slab goes back to the system with the last of its pieces.
 */
#ifndef DROVER_ENGINE_TENSOR_PAGES_H
#define DROVER_ENGINE_TENSOR_PAGES_H

#include <stddef.h>

/* Zeroed, and aligned to 64 bytes. NULL if there is no memory. */
void *pages_alloc(size_t size);
void pages_free(void *memory);

#endif
