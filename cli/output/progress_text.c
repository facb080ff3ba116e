#include "cli/output/progress.h"

#include <inttypes.h>
#include <string.h>

#include "common/text.h"

enum { MOST_LINES_OF_A_KIND = 8 };

void progress_describe_counts(const Drover__JobCounts *counts, buffer *out) {
    const struct {
        uint32_t count;
        const char *word;
    } extras[] = {{counts->cached, "cached"}, {counts->running, "running"}, {counts->retried, "retried"},
                  {counts->failed, "failed"}, {counts->skipped, "skipped"}, {counts->cancelled, "cancelled"}};
    buffer_printf(out, "%u of %u jobs done", counts->succeeded, counts->total);
    for (size_t i = 0; i < ARRAY_COUNT(extras); i++)
        if (extras[i].count)
            buffer_printf(out, ", %u %s", extras[i].count, extras[i].word);
}

static bool find_figure(const Drover__Progress *progress, const char *name, double *value) {
    for (size_t i = 0; progress && i < progress->n_figures; i++) {
        if (strcmp(progress->figures[i]->name, name) == 0) {
            *value = progress->figures[i]->value;
            return true;
        }
    }
    return false;
}

static void describe_job(const Drover__JobStatus *job, buffer *out) {
    const Drover__Progress *progress = job->progress;
    char left[TEXT_NUMBER_BYTES];
    double loss;
    buffer_printf(out, "  %s", job->name);
    if (progress && progress->total)
        buffer_printf(out, "  %s %" PRIu64 "/%" PRIu64, progress->unit, progress->done, progress->total);
    if (find_figure(progress, "loss", &loss))
        buffer_printf(out, "  loss %.4f", loss);
    if (progress && progress->rate > 0 && progress->done < progress->total)
        buffer_printf(out, "  %.3g %ss/s  %s left", progress->rate, progress->unit,
                      text_from_duration((double)(progress->total - progress->done) / progress->rate, left));
    buffer_printf(out, "  on %s", job->worker);
    if (job->helpers || job->members)
        buffer_printf(out, " and %u more", (job->helpers + 1) * (job->members + 1) - 1);
    if (job->members)
        buffer_printf(out, job->helpers ? ", in teams of %u" : ", in a team of %u", job->members + 1);
    buffer_append_byte(out, '\n');
}

/* The shards of one piece of work stand together, and their names differ only after " #". */
static size_t group_length(const char *name) {
    const char *shard = strstr(name, " #");
    return shard ? (size_t)(shard - name) : strlen(name);
}

static void describe_tallies(const Drover__RunStatus *run, buffer *out) {
    size_t lines = 0;
    for (size_t first = 0, end; first < run->n_jobs && lines < MOST_LINES_OF_A_KIND; first = end) {
        const char *name = run->jobs[first]->name;
        size_t length = group_length(name);
        double correct = 0, scored = 0, value;
        bool unfinished = false;
        for (end = first; end < run->n_jobs && group_length(run->jobs[end]->name) == length &&
                          memcmp(run->jobs[end]->name, name, length) == 0;
             end++) {
            correct += find_figure(run->jobs[end]->progress, "correct", &value) ? value : 0;
            scored += find_figure(run->jobs[end]->progress, "scored", &value) ? value : 0;
            unfinished |= run->jobs[end]->state <= DROVER__JOB_STATUS__STATE__RUNNING;
        }
        if (scored > 0 && unfinished) {
            buffer_printf(out, "  %.*s: %.1f%% right of %.0f rows so far\n", (int)length, name,
                          100 * correct / scored, scored);
            lines++;
        }
    }
}

void progress_describe(const Drover__RunStatus *run, buffer *out) {
    progress_describe_counts(run->counts, out);
    buffer_append_byte(out, '\n');
    for (size_t i = 0; i < run->n_running && i < MOST_LINES_OF_A_KIND; i++)
        describe_job(run->running[i], out);
    if (run->n_jobs == run->counts->total)
        describe_tallies(run, out);
    for (size_t i = 0; i < run->n_waits && i < MOST_LINES_OF_A_KIND; i++) {
        const Drover__WaitReason *wait = run->waits[i];
        /* That every worker is busy is plain from the lines above. */
        if (wait->unplaceable || run->n_running == 0)
            buffer_printf(out, "  %u waiting, such as %s: %s\n", wait->jobs, wait->example, wait->reason);
    }
}
