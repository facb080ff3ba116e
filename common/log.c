#include "common/log.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/file.h"
#include "common/table.h"
#include "common/text.h"

static const char *const LEVEL_NAMES[] = {"debug", "info", "warning", "error"};

static struct {
    bool level_set, timestamps;
    log_level least;
    log_sink *sink;
    void *user;
} settings;

/* The hashes of the latest warnings, with the lowest bit set. */
static atomic_uint warned[256], warnings;

static unsigned warning_hash(const char *message) {
    return table_hash(message, strlen(message)) | 1;
}

void log_set_level(log_level least) {
    settings.level_set = true;
    settings.least = least;
}

void log_set_timestamps(bool on) {
    settings.timestamps = on;
}

void log_set_sink(log_sink *sink, void *user) {
    settings.sink = sink;
    settings.user = user;
}

static log_level least_level(void) {
    if (settings.level_set)
        return settings.least;
    const char *name = getenv("DROVER_LOG");
    for (size_t level = 0; name && level < ARRAY_COUNT(LEVEL_NAMES); level++)
        if (strcmp(name, LEVEL_NAMES[level]) == 0)
            return (log_level)level;
    return LOG_LEVEL_INFO;
}

/* One write a line, so that the lines of several processes do not mix. */
static void write_line(log_level level, const char *message) {
    buffer line = {0};
    time_t now = time(NULL);
    struct tm parts;
    char stamp[32];
    if (settings.timestamps && gmtime_r(&now, &parts) && strftime(stamp, sizeof stamp, "%FT%TZ ", &parts))
        buffer_append_text(&line, stamp);
    if (level != LOG_LEVEL_INFO)
        buffer_printf(&line, "%s: ", LEVEL_NAMES[level]);
    text_append_terminal(&line, message, strlen(message), true);
    buffer_append_byte(&line, '\n');
    const char *text = line.failed ? "error: out of memory\n" : buffer_text(&line);
    fd_write_all(STDERR_FILENO, text, strlen(text));
    buffer_free(&line);
}

void log_write(log_level level, const char *format, ...) {
    if (level < least_level())
        return;
    int saved_errno = errno;
    char message[4 * DROVER_ERROR_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    if (level == LOG_LEVEL_WARNING)
        warned[warnings++ % ARRAY_COUNT(warned)] = warning_hash(message);
    if (settings.sink)
        settings.sink(settings.user, level, message);
    else
        write_line(level, message);
    errno = saved_errno;
}

void log_warning_once(const char *message) {
    unsigned hash = warning_hash(message);
    for (size_t i = 0; i < ARRAY_COUNT(warned); i++)
        if (warned[i] == hash)
            return;
    log_warning("%s", message);
}
