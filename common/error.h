/* Making errors and adding context to them on the way up. Each of these evaluates to the status, so that it
 * can be returned. They are macros so that the static analyser sees that status too. `err` is never NULL. */
#ifndef DROVER_COMMON_ERROR_H
#define DROVER_COMMON_ERROR_H

#include <drover/error.h>

#define PRINTF_LIKE(format_index, first_index) __attribute__((format(printf, format_index, first_index)))
#define ARRAY_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* The arguments may refer to err->message. */
#define error_set(err, status, ...) (error_write((err), (status), __VA_ARGS__), (drover_status)(status))
#define error_input(err, ...) error_set((err), DROVER_ERROR_INPUT, __VA_ARGS__)
#define error_memory(err) error_set((err), DROVER_ERROR_MEMORY, "out of memory")
/* Appends ": " and the meaning of errno. */
#define error_errno(err, ...) (error_write_errno((err), __VA_ARGS__), DROVER_ERROR_IO)
/* Puts "CONTEXT: " before the message of an error that is already set, and keeps its status. */
#define error_wrap(err, ...) (error_prepend((err), __VA_ARGS__), error_status(err))

/* Returns the status of a call that failed. Only for functions that hold nothing to release. */
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        drover_status try_status = (call);                                                                   \
        if (try_status != DROVER_OK)                                                                         \
            return try_status;                                                                               \
    } while (0)

void error_write(drover_error *err, drover_status status, const char *format, ...) PRINTF_LIKE(3, 4);
void error_write_errno(drover_error *err, const char *format, ...) PRINTF_LIKE(2, 3);
void error_prepend(drover_error *err, const char *format, ...) PRINTF_LIKE(2, 3);

/* The status of an error that is set: never DROVER_OK. */
static inline drover_status error_status(const drover_error *err) {
    return err->status != DROVER_OK ? err->status : DROVER_ERROR_FAILED;
}

#endif
