#include "worker/jobs/command/metrics.h"

#include <string.h>

#include "common/text.h"

/* Python writes NaN and Infinity, which JSON lacks. They become null, or the whole line would be lost.
 * Returns how deeply the text nests. */
static size_t append_without_non_finite(buffer *out, const char *text, size_t length) {
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    bool quoted = false;
    size_t depth = 0, deepest = 0;
    for (size_t i = 0; i < length;) {
        size_t word_length = 0;
        for (size_t w = 0; w < ARRAY_COUNT(words) && !quoted; w++)
            if (text[i] == words[w][0] && text_starts_with(text + i, words[w]))
                word_length = strlen(words[w]);
        if (word_length > 0) {
            buffer_append_text(out, "null");
            i += word_length;
            continue;
        }
        depth += !quoted && (text[i] == '{' || text[i] == '[');
        depth -= !quoted && (text[i] == '}' || text[i] == ']') && depth > 0;
        deepest = depth > deepest ? depth : deepest;
        size_t taken = quoted && text[i] == '\\' && i + 1 < length ? 2 : 1;
        quoted ^= text[i] == '"';
        buffer_append(out, text + i, taken);
        i += taken;
    }
    return deepest;
}

/* Returns why the text is no metrics line, or NULL. */
static const char *take_object(command_metrics *metrics, const char *text, size_t length) {
    if (metrics->too_long)
        return "is longer than 1 MiB";
    buffer json = {0};
    bool too_deep = append_without_non_finite(&json, text, length) > COMMAND_METRICS_DEPTH;
    json_t *object = too_deep ? NULL : json_try_parse(buffer_text(&json), json.size);
    metrics->line.failed |= json.failed;
    buffer_free(&json);
    if (!object)
        return too_deep ? "nests more than 32 deep" : "is not a JSON object";
    json_decref(metrics->object);
    metrics->object = object;
    return NULL;
}

static void end_line(command_metrics *metrics, bool by_return) {
    const char *text = buffer_text(&metrics->line), *start = text + strspn(text, " \t");
    const char *brace = *start == '{' ? start : metrics->after_return ? strchr(start, '{') : NULL;
    if (brace) {
        const char *problem = take_object(metrics, brace, metrics->line.size - (size_t)(brace - text));
        if (!problem || brace == start)
            metrics->problem = problem;
    }
    buffer_resize(&metrics->line, 0);
    metrics->too_long = false;
    metrics->after_return = by_return;
}

void command_metrics_add(command_metrics *metrics, const char *data, size_t size) {
    for (const char *end = data + size; data < end;) {
        const char *stop = data;
        while (stop < end && *stop != '\n' && *stop != '\r')
            stop++;
        size_t length = (size_t)(stop - data), room = COMMAND_METRICS_BYTES - metrics->line.size;
        metrics->too_long |= length > room;
        buffer_append(&metrics->line, data, length < room ? length : room);
        if (stop == end)
            return;
        end_line(metrics, *stop == '\r');
        data = stop + 1;
    }
}

drover_status command_metrics_finish(command_metrics *metrics, drover_error *err) {
    end_line(metrics, false);
    return buffer_status(&metrics->line, err);
}

void command_metrics_free(command_metrics *metrics) {
    json_decref(metrics->object);
    buffer_free(&metrics->line);
    *metrics = (command_metrics){0};
}
