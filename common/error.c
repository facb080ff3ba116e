#include "common/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

/* Sets the message to the formatted text, followed by ": " and `cause` if there is one. */
static void compose(drover_error *err, const char *cause, const char *format, va_list args) {
    char text[2 * DROVER_ERROR_BYTES + 2];
    vsnprintf(text, DROVER_ERROR_BYTES, format, args);
    size_t length = strlen(text);
    if (cause)
        length += (size_t)snprintf(text + length, sizeof text - length, ": %s", cause);
    if (length < DROVER_ERROR_BYTES) {
        memcpy(err->message, text, length + 1);
        return;
    }
    /* The place is at the start and the cause at the end, so it is the middle that goes. */
    int half = DROVER_ERROR_BYTES / 2 - 4;
    snprintf(err->message, sizeof err->message, "%.*s ... %.*s", half, text, half, text + length - half);
}

void error_write(drover_error *err, drover_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    compose(err, NULL, format, args);
    va_end(args);
    err->status = status;
}

void error_write_errno(drover_error *err, const char *format, ...) {
    int number = errno;
    va_list args;
    va_start(args, format);
    compose(err, strerror(number), format, args);
    va_end(args);
    err->status = DROVER_ERROR_IO;
    errno = number;
}

void error_prepend(drover_error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    compose(err, err->message, format, args);
    va_end(args);
}
