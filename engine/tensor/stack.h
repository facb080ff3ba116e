/* Working memory that is released in the reverse order of its allocation. Start from {0}.
 * Released memory is kept, so a sequence of requests that has been met once never allocates again. */
#ifndef DROVER_ENGINE_TENSOR_STACK_H
#define DROVER_ENGINE_TENSOR_STACK_H

#include "engine/tensor/tensor.h"

/* Chunk n has at least 8 MiB << n. */
enum { STACK_MAX_CHUNKS = 24 };

typedef struct {
    struct {
        char *start;
        size_t size;
    } chunks[STACK_MAX_CHUNKS];
    step_mark top;
} memory_stack;

/* Uninitialised, and aligned to 64 bytes. NULL if there is no memory. */
void *stack_alloc(memory_stack *s, size_t count, size_t size);
/* Releases what was allocated since `top` had this value. */
void stack_release(memory_stack *s, step_mark mark);
void stack_free(memory_stack *s);

#endif
