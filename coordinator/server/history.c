#include "coordinator/server/history.h"

#include <string.h>

#include "coordinator/aggregate/history/history.h"
#include "coordinator/aggregate/history/record.h"
#include "coordinator/server/service_state.h"
#include "coordinator/store/history.h"
#include "proto/status.h"

/* The loop reads this much at a time. */
#define PAGE_BYTES ((size_t)8 << 20)
#define RUNS_PLOTTED 400
#define MOST_NAMES 100

/* The top summary, or a variant's. A command's own outputs lie deeper. */
static bool is_summary(const char *name) {
    const char *slash = strchr(name, '/');
    return strcmp(slash ? slash + 1 : name, "summary.json") == 0;
}

static drover_status add_summary(const blob_store *blobs, const Drover__File *file,
                                 Drover__HistoryRun *record, arena *memory, drover_error *err) {
    buffer text = {0};
    json_t *summary = NULL;
    drover_status status = blob_store_read(blobs, file->blob, &text, err);
    if (status == DROVER_OK)
        status = json_parse(file->name, text.data, text.size, &summary, err);
    buffer_free(&text);
    if (status == DROVER_OK)
        status = history_record_add(record, summary, memory, err);
    json_decref(summary);
    return status;
}

Drover__HistoryRun *history_read_outputs(const blob_store *blobs, Drover__File *const *files, size_t count,
                                         arena *memory) {
    Drover__HistoryRun *record = CODEC_NEW(memory, HistoryRun, history_run);
    drover_error ignored;
    for (size_t i = 0; record && i < count; i++)
        if (is_summary(files[i]->name) && add_summary(blobs, files[i], record, memory, &ignored) != DROVER_OK)
            return NULL;
    return record;
}

void history_keep(service *self, const store_run *run, Drover__HistoryRun *record) {
    Drover__HistoryRun empty = DROVER__HISTORY_RUN__INIT;
    record = record ? record : &empty;
    record->run = run->id;
    record->name = (char *)run->name;
    record->status = (char *)status_run_state((Drover__RunStatus__State)run->state);
    record->submitted_unix_ms = (uint64_t)run->submitted_ms;
    store_write_history(self->store, run->id, run->name, service_pack(self, &record->base));
}

void history_catch_up(service *self) {
    size_t count;
    const store_run *runs = store_read_runs(self->store, UINT32_MAX, &self->scratch, &count);
    for (size_t i = 0; i < count; i++) {
        if (!store_run_has_ended(&runs[i]) || store_has_history(self->store, runs[i].id))
            continue;
        arena memory = {0};
        const Drover__FetchReply *outputs =
            service_unpack(self, &drover__fetch_reply__descriptor,
                           store_read_outputs(self->store, runs[i].id, &memory), &memory);
        history_keep(
            self, &runs[i],
            outputs ? history_read_outputs(self->options.blobs, outputs->files, outputs->n_files, &memory)
                    : NULL);
        arena_free(&memory);
    }
}

Drover__HistoryReply *history_read(service *self, const Drover__HistoryRequest *request, arena *memory) {
    uint32_t most = request->most < HISTORY_MAX_RUNS ? request->most : HISTORY_MAX_RUNS;
    Drover__HistoryReply *reply = service_need(self, CODEC_NEW(memory, HistoryReply, history_reply));
    if (!reply || !service_check(self, (reply->runs = ARENA_NEW(memory, Drover__HistoryRun *, most)) != NULL))
        return NULL;
    uint64_t run = request->before && request->before < INT64_MAX ? request->before : INT64_MAX;
    for (size_t bytes = 0; reply->n_runs < most && bytes < PAGE_BYTES; reply->n_runs++) {
        store_bytes packed = store_read_history(self->store, request->name, &run, memory);
        if (!(reply->runs[reply->n_runs] =
                  service_unpack(self, &drover__history_run__descriptor, packed, memory)))
            break;
        bytes += packed.size;
    }
    if (reply->n_runs == 0)
        reply->names = (char **)store_read_history_names(self->store, MOST_NAMES, memory, &reply->n_names);
    return store_failed(self->store) ? NULL : reply;
}

static drover_status write_page(const Drover__HistoryReply *reply, const char *const *names,
                                size_t name_count, buffer *out, drover_error *err) {
    for (size_t first = 0, last = reply->n_runs - 1; first < last; first++, last--) {
        Drover__HistoryRun *newer = reply->runs[first];
        reply->runs[first] = reply->runs[last];
        reply->runs[last] = newer;
    }
    json_t *history;
    TRY(history_make(reply->runs, reply->n_runs, &(history_options){0}, &history, err));
    json_t *experiments = json_array();
    for (size_t i = 0; i < name_count; i++)
        json_array_append_new(experiments, json_from_text(names[i]));
    out->failed |= json_object_set_new(history, "experiments", experiments) != 0;
    history_write_page(history, out);
    json_decref(history);
    return buffer_status(out, err);
}

drover_status history_serve_page(service *self, const char *name, buffer *out, drover_error *err) {
    arena memory = {0};
    size_t count = 0;
    const char **names = store_read_history_names(self->store, MOST_NAMES, &memory, &count);
    Drover__HistoryRequest request = DROVER__HISTORY_REQUEST__INIT;
    request.name = (char *)(name ? name : count ? names[0] : "");
    request.most = RUNS_PLOTTED;
    const Drover__HistoryReply *reply = history_read(self, &request, &memory);
    drover_status status = !reply               ? store_status(self->store, err)
                           : reply->n_runs == 0 ? error_input(err, "No run of that name has ended yet.\n")
                                                : write_page(reply, names, count, out, err);
    arena_free(&memory);
    return status;
}
