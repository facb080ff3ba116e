#include "common/buffer.h"

#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool buffer_reserve(buffer *b, size_t extra) {
    if (b->failed || extra > PTRDIFF_MAX / 4 - b->size) {
        b->failed = true;
        return false;
    }
    size_t needed = b->size + extra + 1;
    if (b->data && needed <= b->capacity)
        return true;
    size_t capacity = b->capacity + b->capacity / 2 + 64;
    if (capacity < needed)
        capacity = needed;
    char *data = realloc(b->data, capacity);
    if (!data) {
        b->failed = true;
        return false;
    }
    data[b->size] = '\0';
    b->data = data;
    b->capacity = capacity;
    return true;
}

void buffer_resize(buffer *b, size_t size) {
    assert(size == 0 || size < b->capacity);
    b->size = size;
    if (b->data)
        b->data[size] = '\0';
}

void *buffer_push(buffer *b, size_t size) {
    if (!buffer_reserve(b, size))
        return NULL;
    b->size += size;
    return memset(b->data + b->size - size, 0, size + 1);
}

void buffer_append(buffer *b, const void *data, size_t size) {
    if (!buffer_reserve(b, size) || size == 0)
        return;
    memcpy(b->data + b->size, data, size);
    buffer_resize(b, b->size + size);
}

void buffer_append_text(buffer *b, const char *text) {
    buffer_append(b, text, strlen(text));
}

void buffer_append_byte(buffer *b, char byte) {
    buffer_append(b, &byte, 1);
}

void buffer_vprintf(buffer *b, const char *format, va_list args) {
    va_list again;
    va_copy(again, args);
    int length = vsnprintf(NULL, 0, format, again);
    va_end(again);
    if (length < 0)
        b->failed = true;
    else if (buffer_reserve(b, (size_t)length))
        b->size += (size_t)vsnprintf(b->data + b->size, (size_t)length + 1, format, args);
}

void buffer_printf(buffer *b, const char *format, ...) {
    va_list args;
    va_start(args, format);
    buffer_vprintf(b, format, args);
    va_end(args);
}

char *buffer_take(buffer *b) {
    char *data = NULL;
    if (buffer_reserve(b, 0)) {
        data = b->data;
        b->data = NULL;
    }
    buffer_free(b);
    return data;
}

void buffer_free(buffer *b) {
    free(b->data);
    *b = (buffer){0};
}
