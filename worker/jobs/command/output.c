#include "worker/jobs/command/output.h"

#include <string.h>

#include "common/json.h"

static void cut_tail(buffer *tail) {
    if (tail->size <= COMMAND_TAIL_BYTES)
        return;
    memmove(tail->data, tail->data + tail->size - COMMAND_TAIL_BYTES, COMMAND_TAIL_BYTES);
    buffer_resize(tail, COMMAND_TAIL_BYTES);
}

/* Python writes NaN and Infinity, which JSON lacks. They become null, or the whole line would be lost. */
static void append_without_non_finite(buffer *out, const char *text, size_t length) {
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    bool quoted = false;
    for (size_t i = 0; i < length;) {
        size_t word_length = 0;
        for (size_t w = 0; w < ARRAY_COUNT(words) && !quoted; w++)
            if (strncmp(text + i, words[w], strlen(words[w])) == 0)
                word_length = strlen(words[w]);
        if (word_length > 0) {
            buffer_append_text(out, "null");
            i += word_length;
            continue;
        }
        size_t taken = quoted && text[i] == '\\' && i + 1 < length ? 2 : 1;
        quoted ^= text[i] == '"';
        buffer_append(out, text + i, taken);
        i += taken;
    }
}

static void end_line(command_output *output) {
    const char *text = buffer_text(&output->line);
    if (text[strspn(text, " \t\r")] == '{') {
        buffer candidate = {0};
        append_without_non_finite(&candidate, text, output->line.size);
        json_t *object =
            output->line_too_long ? NULL : json_loadb(buffer_text(&candidate), candidate.size, 0, NULL);
        output->dropped_metrics = !object;
        if (object) {
            buffer_free(&output->metrics);
            output->metrics = candidate;
        } else {
            output->metrics.failed |= candidate.failed;
            buffer_free(&candidate);
        }
        json_decref(object);
    }
    buffer_resize(&output->line, 0);
    output->line_too_long = false;
}

void command_output_add(command_output *output, const char *data, size_t size, bool standard_output) {
    buffer_append(&output->tail, data, size);
    if (output->tail.size > 2 * COMMAND_TAIL_BYTES)
        cut_tail(&output->tail);
    while (standard_output && size > 0) {
        const char *line_feed = memchr(data, '\n', size);
        size_t length = line_feed ? (size_t)(line_feed - data) : size;
        size_t room = COMMAND_LINE_BYTES - output->line.size;
        output->line_too_long |= length > room;
        buffer_append(&output->line, data, length < room ? length : room);
        if (!line_feed)
            break;
        end_line(output);
        data += length + 1;
        size -= length + 1;
    }
}

drover_status command_output_finish(command_output *output, drover_error *err) {
    end_line(output);
    cut_tail(&output->tail);
    return output->tail.failed || output->line.failed || output->metrics.failed ? error_memory(err)
                                                                                : DROVER_OK;
}

void command_output_free(command_output *output) {
    buffer_free(&output->tail);
    buffer_free(&output->metrics);
    buffer_free(&output->line);
}
