#include "cli/output/progress.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/text.h"
#include "proto/status.h"

enum { TERMINAL_POLL_MS = 250, PLAIN_POLL_MS = 1000, PLAIN_SNAPSHOT_MS = 10000 };

typedef struct {
    bool terminal;
    size_t drawn_lines;
    int64_t start_ms, snapshot_ms;
    buffer announced; /* A byte a job: whether its end has been told. */
} display;

static void append_safely(buffer *out, const char *text) {
    text_append_terminal(out, text, strlen(text), false);
}

/* Tells of each job that has ended since the last time. Shards are too many, unless they fail. */
static void announce_ends(display *d, const Drover__RunStatus *run, buffer *out) {
    if (d->announced.size < run->n_jobs && !buffer_push(&d->announced, run->n_jobs - d->announced.size))
        return;
    for (size_t i = 0; i < run->n_jobs; i++) {
        const Drover__JobStatus *job = run->jobs[i];
        bool failed = job->state == DROVER__JOB_STATUS__STATE__FAILED;
        bool done = job->state == DROVER__JOB_STATUS__STATE__SUCCEEDED && !strstr(job->name, " #");
        if (d->announced.data[i] || !(failed || done))
            continue;
        d->announced.data[i] = 1;
        char time[TEXT_NUMBER_BYTES];
        append_safely(out, job->name);
        if (failed) {
            buffer_append_text(out, ": failed: ");
            append_safely(out, job->error);
        } else if (job->cached) {
            buffer_append_text(out, ": cached");
        } else {
            buffer_printf(out, ": done in %s", text_from_duration((double)job->elapsed_ms / 1000, time));
        }
        buffer_append_byte(out, '\n');
    }
}

/* On a terminal, a line that wrapped or scrolled away could not be erased, so the text is cut to fit. */
static void append_snapshot(display *d, const Drover__RunStatus *run, buffer *out) {
    struct winsize window = {0};
    if (!d->terminal || ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0 || !window.ws_col || !window.ws_row)
        window =
            (struct winsize){.ws_row = d->terminal ? 24 : USHRT_MAX, .ws_col = d->terminal ? 80 : USHRT_MAX};
    char time[TEXT_NUMBER_BYTES];
    buffer raw = {0}, text = {0};
    double elapsed_s = (double)(clock_now_ms() - d->start_ms) / 1000;
    buffer_printf(&raw, "[%s] ", text_from_duration(elapsed_s, time));
    progress_describe(run, &raw);
    text_append_terminal(&text, buffer_text(&raw), raw.size, true);
    size_t lines = 0;
    for (const char *line = buffer_text(&text), *end; lines + 1 < window.ws_row && (end = strchr(line, '\n'));
         line = end + 1, lines++) {
        size_t length = (size_t)(end - line);
        while (text_width(line, length) >= window.ws_col)
            length = text_utf8_prefix(line, length - 1);
        buffer_printf(out, "%.*s\n", (int)length, line);
    }
    d->drawn_lines = d->terminal ? lines : 0;
    buffer_free(&raw);
    buffer_free(&text);
}

/* With a NULL run, only erases. */
static void draw(display *d, const Drover__RunStatus *run) {
    buffer out = {0};
    if (d->drawn_lines)
        buffer_printf(&out, "\r\x1b[%zuA\x1b[J", d->drawn_lines);
    d->drawn_lines = 0;
    if (run)
        announce_ends(d, run, &out);
    if (run && !status_has_ended(run) && (d->terminal || clock_now_ms() >= d->snapshot_ms)) {
        append_snapshot(d, run, &out);
        d->snapshot_ms = clock_now_ms() + PLAIN_SNAPSHOT_MS;
    }
    fd_write_all(STDERR_FILENO, out.data, out.size);
    buffer_free(&out);
}

drover_status progress_follow(session *s, uint64_t run, arena *memory, Drover__RunStatus **ended,
                              drover_error *err) {
    const char *term = getenv("TERM");
    display d = {.terminal = isatty(STDERR_FILENO) && term && strcmp(term, "dumb") != 0,
                 .start_ms = clock_now_ms()};
    drover_status status = DROVER_OK;
    uint32_t max_jobs = PROGRESS_MAX_JOBS;
    for (*ended = NULL; status == DROVER_OK && !*ended;) {
        arena poll = {0};
        Drover__RunStatus *now;
        status = session_run_status(s, run, max_jobs, d.terminal ? TERMINAL_POLL_MS : PLAIN_POLL_MS, &poll,
                                    &now, err);
        draw(&d, status == DROVER_OK ? now : NULL);
        if (status == DROVER_OK && now->counts->total > PROGRESS_MAX_JOBS)
            max_jobs = 0;
        if (status == DROVER_OK && status_has_ended(now) && !(*ended = codec_clone(&now->base, memory, err)))
            status = error_status(err);
        arena_free(&poll);
    }
    buffer_free(&d.announced);
    return status;
}
