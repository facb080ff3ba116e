/* Lines for people on standard error, safe to show on a terminal whatever text they quote. Any thread may
 * log; the settings are changed only while there is one. */
#ifndef DROVER_COMMON_LOG_H
#define DROVER_COMMON_LOG_H

#include <stdbool.h>

#include "common/error.h"

typedef enum { LOG_LEVEL_DEBUG, LOG_LEVEL_INFO, LOG_LEVEL_WARNING, LOG_LEVEL_ERROR } log_level;

void log_write(log_level level, const char *format, ...) PRINTF_LIKE(2, 3);
#define log_info(...) log_write(LOG_LEVEL_INFO, __VA_ARGS__)
#define log_warning(...) log_write(LOG_LEVEL_WARNING, __VA_ARGS__)
#define log_error(...) log_write(LOG_LEVEL_ERROR, __VA_ARGS__)
/* Unless this process has given the very same warning among its last 256. */
void log_warning_once(const char *message);

/* The default is info, unless DROVER_LOG is debug, warning or error. */
void log_set_level(log_level least);
/* For programs that run for days. */
void log_set_timestamps(bool on);

/* Sends messages, unescaped and without a prefix, to `sink` instead. NULL restores standard error. */
typedef void log_sink(void *user, log_level level, const char *message);
void log_set_sink(log_sink *sink, void *user);

#endif
