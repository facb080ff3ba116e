/* Growing bytes, for text and for arrays. Start from {0}. Once it has any memory, a NUL follows the contents.
 * After a failed allocation every addition is ignored, so that a run of them needs one check at its end. */
#ifndef DROVER_COMMON_BUFFER_H
#define DROVER_COMMON_BUFFER_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#include "common/error.h"

typedef struct {
    char *data;
    size_t size, capacity;
    bool failed;
} buffer;

/* Makes room for `extra` more bytes. */
bool buffer_reserve(buffer *b, size_t extra);
/* Adds `size` zero bytes and returns them, or NULL. The pointer lasts until the next addition. */
void *buffer_push(buffer *b, size_t size);
void buffer_append(buffer *b, const void *data, size_t size);
void buffer_append_text(buffer *b, const char *text);
void buffer_append_byte(buffer *b, char byte);
void buffer_printf(buffer *b, const char *format, ...) PRINTF_LIKE(2, 3);
void buffer_vprintf(buffer *b, const char *format, va_list args) PRINTF_LIKE(2, 0);

/* As an array of `type`. */
#define BUFFER_PUSH(b, type) ((type *)buffer_push((b), sizeof(type)))
#define BUFFER_ITEMS(b, type) ((type *)(void *)(b)->data)
#define BUFFER_COUNT(b, type) ((b)->size / sizeof(type))
/* A loop in which `item` points at each. The buffer must not change meanwhile. */
#define BUFFER_EACH(type, item, b)                                                                           \
    for (type *item = BUFFER_ITEMS(b, type); item && item < BUFFER_ITEMS(b, type) + BUFFER_COUNT(b, type);   \
         item++)
/* Puts the last item in the place of the one that `item` points at. */
#define BUFFER_REMOVE(b, item)                                                                               \
    (memmove((item), (b)->data + (b)->size - sizeof *(item), sizeof *(item)),                                \
     buffer_resize((b), (b)->size - sizeof *(item)))

/* Sets the size, which must be within what has been reserved. */
void buffer_resize(buffer *b, size_t size);

/* Never NULL. */
static inline const char *buffer_text(const buffer *b) {
    return b->data ? b->data : "";
}

static inline drover_status buffer_status(const buffer *b, drover_error *err) {
    return b->failed ? error_memory(err) : DROVER_OK;
}

/* Gives the caller the contents to free(), or NULL after a failure. Either way it leaves {0}. */
char *buffer_take(buffer *b);
/* Leaves {0}. */
void buffer_free(buffer *b);

#endif
