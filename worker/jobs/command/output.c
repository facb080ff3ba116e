#include "worker/jobs/command/output.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"

#define TAIL_BYTES ((size_t)64 << 10)
#define ENTRY_BYTES 3000 /* the coordinator cuts an entry of the log at 4,096 */
#define LOG_MS 200
#define UNFINISHED_LINE_MS 1000
/* The log is in the coordinator's database. Once a command has put this much there, it gets a trickle. */
#define LOG_BYTES ((uint64_t)1 << 20)
#define TRICKLE_MS 5000

drover_status command_output_open(command_output *output, drover_error *err) {
    output->logged_ms = clock_now_ms();
    output->file = fopen(output->path, "we");
    return output->file ? DROVER_OK : error_errno(err, "cannot write %s", output->path);
}

void command_output_add(command_output *output, const char *data, size_t size) {
    uint64_t room = output->size < COMMAND_OUTPUT_BYTES ? COMMAND_OUTPUT_BYTES - output->size : 0;
    fwrite(data, 1, size < room ? size : room, output->file);
    output->size += size;
    buffer *tail = &output->tail;
    buffer_append(tail, data, size);
    if (tail->size > 2 * TAIL_BYTES) {
        memmove(tail->data, tail->data + tail->size - TAIL_BYTES, TAIL_BYTES);
        buffer_resize(tail, TAIL_BYTES);
    }
}

/* The start of what came after the first `since` bytes, or of the last `most` of that. */
static const char *tail_from(const command_output *output, uint64_t since, size_t most) {
    uint64_t count = output->size - since;
    count = count < most ? count : most;
    return buffer_text(&output->tail) + (count < output->tail.size ? output->tail.size - count : 0);
}

static void log_entry(buffer *entry) {
    if (entry->size > 0)
        log_info("%s", entry->data);
    buffer_resize(entry, 0);
}

/* Of a line that was rewritten after carriage returns, only the last state. */
static void log_lines(const char *text, const char *end) {
    buffer entry = {0};
    while (text < end) {
        const char *line_feed = memchr(text, '\n', (size_t)(end - text)), *stop = line_feed ? line_feed : end;
        while (stop > text && stop[-1] == '\r')
            stop--;
        const char *rewritten = memrchr(text, '\r', (size_t)(stop - text));
        for (text = rewritten ? rewritten + 1 : text; text < stop;) {
            size_t length = stop - text < ENTRY_BYTES ? (size_t)(stop - text) : ENTRY_BYTES;
            if (entry.size + length > ENTRY_BYTES)
                log_entry(&entry);
            buffer_append(&entry, "\n", entry.size > 0);
            text_append_terminal(&entry, text, length, true);
            text += length;
        }
        text = line_feed ? line_feed + 1 : end;
    }
    log_entry(&entry);
    buffer_free(&entry);
}

void command_output_log(command_output *output, bool now) {
    bool trickle = output->logged_bytes > LOG_BYTES;
    int64_t waited_ms = clock_now_ms() - output->logged_ms;
    if (output->logged_up_to == output->size || (!now && waited_ms < (trickle ? TRICKLE_MS : LOG_MS)))
        return;
    const char *start = tail_from(output, output->logged_up_to, trickle ? ENTRY_BYTES : TAIL_BYTES);
    const char *end = buffer_text(&output->tail) + output->tail.size, *stop = end;
    if (!now && waited_ms < UNFINISHED_LINE_MS) {
        const char *line_feed = memrchr(start, '\n', (size_t)(end - start));
        if (!line_feed)
            return;
        stop = line_feed + 1;
    }
    uint64_t passed_over = output->size - output->logged_up_to - (uint64_t)(end - start);
    if (passed_over > 0)
        log_info("[%" PRIu64 " bytes are only in the output file]", passed_over);
    log_lines(start, stop);
    output->logged_bytes += (uint64_t)(stop - start);
    output->logged_up_to = output->size - (uint64_t)(end - stop);
    output->logged_ms = clock_now_ms();
}

void command_output_last_line(const command_output *output, uint64_t since, buffer *out) {
    const char *first = tail_from(output, since, ENTRY_BYTES);
    const char *end = buffer_text(&output->tail) + output->tail.size;
    while (end > first && isspace((unsigned char)end[-1]))
        end--;
    const char *start = end;
    while (start > first && start[-1] != '\n' && start[-1] != '\r')
        start--;
    text_append_terminal(out, start, (size_t)(end - start), true);
}

drover_status command_output_close(command_output *output, drover_error *err) {
    if (!output->file)
        return DROVER_OK;
    if (output->size > COMMAND_OUTPUT_BYTES) {
        const char *start = tail_from(output, COMMAND_OUTPUT_BYTES, TAIL_BYTES);
        size_t kept = output->tail.size - (size_t)(start - buffer_text(&output->tail));
        if (output->size - COMMAND_OUTPUT_BYTES > kept)
            fprintf(output->file, "\n[%" PRIu64 " bytes are left out]\n",
                    output->size - COMMAND_OUTPUT_BYTES - kept);
        fwrite(start, 1, kept, output->file);
    }
    bool failed = ferror(output->file);
    failed |= fclose(output->file) != 0;
    output->file = NULL;
    drover_status status =
        failed ? error_errno(err, "cannot write %s", output->path) : buffer_status(&output->tail, err);
    buffer_free(&output->tail);
    return status;
}
