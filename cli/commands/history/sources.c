#include "cli/commands/history/sources.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/outputs.h"
#include "common/log.h"
#include "common/text.h"
#include "coordinator/aggregate/history/record.h"

#define TIMELINE_MAX_BYTES ((size_t)256 << 20)

static bool holds(const char *folder, const char *name, char path[PATH_MAX]) {
    drover_error ignored;
    return path_join(path, folder, name, &ignored) == DROVER_OK && file_exists(path);
}

static drover_status add_variants(const char *folder, const json_t *variants, Drover__HistoryRun *run,
                                  arena *memory, drover_error *err) {
    for (size_t i = 0; i < json_array_size(variants); i++) {
        const char *name = json_get_text(json_array_get(variants, i), "variant", "");
        if (!text_is_name(name))
            return error_input(err, "%s: its summary names a variant that cannot be a folder", folder);
        char path[PATH_MAX];
        json_t *summary;
        TRY(path_join(path, folder, name, err));
        TRY(outputs_read_summary(path, &summary, err));
        drover_status status = history_record_add(run, summary, memory, err);
        json_decref(summary);
        TRY(status);
    }
    return DROVER_OK;
}

static drover_status read_run(const char *folder, const char *name, arena *memory, buffer *runs,
                              drover_error *err) {
    Drover__HistoryRun *run = CODEC_NEW(memory, HistoryRun, history_run);
    if (!run || !(run->folder = arena_strdup(memory, folder)))
        return error_memory(err);
    json_t *summary, *timeline = NULL;
    TRY(outputs_read_summary(folder, &summary, err));
    bool wanted = !name || strcmp(json_get_text(summary, "name", ""), name) == 0;
    drover_status status =
        wanted ? add_variants(folder, json_object_get(summary, "variants"), run, memory, err) : DROVER_OK;
    if (status == DROVER_OK && wanted)
        status = history_record_add(run, summary, memory, err);
    json_decref(summary);
    char path[PATH_MAX];
    if (status == DROVER_OK && wanted && holds(folder, "timeline.json", path))
        status = json_read_file(path, TIMELINE_MAX_BYTES, &timeline, err);
    run->submitted_unix_ms = (uint64_t)json_get_integer(timeline, "submitted_unix_ms", 0);
    json_decref(timeline);
    if (wanted)
        buffer_append(runs, &run, sizeof run);
    return status;
}

static drover_status read_folder(const char *folder, const char *name, arena *memory, buffer *runs,
                                 drover_error *err) {
    char path[PATH_MAX], child[PATH_MAX];
    if (holds(folder, "summary.json", path))
        return read_run(folder, name, memory, runs, err);
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, versionsort), found = 0;
    if (count < 0)
        return error_input(err, "%s: %s", folder, strerror(errno));
    drover_status status = DROVER_OK;
    for (int i = 0; i < count; i++) {
        if (status == DROVER_OK && entries[i]->d_name[0] != '.' && holds(folder, entries[i]->d_name, child) &&
            file_is_folder(child)) {
            bool ended = holds(child, "summary.json", path);
            found += ended;
            if (ended)
                status = read_run(child, name, memory, runs, err);
            else
                log_warning("%s has no summary.json, and is left out", child);
        }
        free(entries[i]);
    }
    free((void *)entries);
    return found ? status : error_input(err, "%s is not the output folder of a run, and holds none", folder);
}

static int by_submission(const void *left, const void *right) {
    uint64_t a = (*(Drover__HistoryRun *const *)left)->submitted_unix_ms;
    uint64_t b = (*(Drover__HistoryRun *const *)right)->submitted_unix_ms;
    return (a > b) - (a < b);
}

static void sort_if_dated(buffer *runs, arena *memory) {
    size_t count = BUFFER_COUNT(runs, Drover__HistoryRun *);
    Drover__HistoryRun **sorted =
        count > 1 ? (Drover__HistoryRun **)arena_copy(memory, runs->data, runs->size) : NULL;
    if (!sorted)
        return;
    qsort((void *)sorted, count, sizeof *sorted, by_submission);
    for (size_t i = 0; i < count; i++)
        if (sorted[i]->submitted_unix_ms == (i ? sorted[i - 1]->submitted_unix_ms : 0))
            return;
    memcpy(runs->data, (void *)sorted, runs->size);
}

drover_status history_from_folders(const char *const *folders, size_t count, const char *name, bool by_time,
                                   uint32_t most, arena *memory, buffer *runs, drover_error *err) {
    for (size_t i = 0; i < count; i++) {
        char folder[PATH_MAX];
        size_t length = strlen(folders[i]);
        TRY(path_format(folder, err, "%.*s", (int)(length - (length > 1 && text_ends_with(folders[i], "/"))),
                        folders[i]));
        TRY(read_folder(folder, name, memory, runs, err));
    }
    TRY(buffer_status(runs, err));
    if (runs->size == 0)
        return error_input(err, "none of these runs is named '%s'", name);
    if (by_time)
        sort_if_dated(runs, memory);
    size_t kept = most * sizeof(Drover__HistoryRun *);
    if (runs->size > kept) {
        memmove(runs->data, runs->data + runs->size - kept, kept);
        buffer_resize(runs, kept);
    }
    return arena_status(memory, err);
}

static drover_status refuse_name(const char *name, const Drover__HistoryReply *reply, drover_error *err) {
    error_write(err, DROVER_ERROR_INPUT, "no run named '%s' has ended on this coordinator", name);
    for (size_t i = 0; i < reply->n_names; i++)
        error_write(err, DROVER_ERROR_INPUT, "%s%s %s", err->message, i ? "," : "; it has the history of",
                    reply->names[i]);
    return DROVER_ERROR_INPUT;
}

drover_status history_from_coordinator(session *s, const char *name, uint32_t most, arena *memory,
                                       buffer *runs, drover_error *err) {
    Drover__HistoryRun **found = ARENA_NEW(memory, Drover__HistoryRun *, most); /* filled from its end */
    if (!found)
        return error_memory(err);
    Drover__HistoryRequest request = DROVER__HISTORY_REQUEST__INIT;
    request.name = (char *)name;
    for (request.most = most; request.most > 0;) {
        const Drover__HistoryReply *reply = SESSION_CALL(s, &request, history_reply, memory, err);
        if (!reply)
            return error_status(err);
        if (reply->n_runs == 0 && request.most == most)
            return refuse_name(name, reply, err);
        if (reply->n_runs == 0)
            break;
        for (size_t i = 0; i < reply->n_runs && request.most > 0; i++)
            found[--request.most] = reply->runs[i];
        request.before = found[request.most]->run;
    }
    buffer_append(runs, found + request.most, (most - request.most) * sizeof *found);
    return buffer_status(runs, err);
}
