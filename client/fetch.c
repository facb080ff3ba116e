#include "client/fetch.h"

#include <inttypes.h>

#include "client/output_lock.h"
#include "client/report/report.h"
#include "common/text.h"

/* These names come from a peer, so they may not lead out of the current folder. */
static const char *default_folder(const Drover__FetchReply *reply, arena *memory) {
    const char *wanted = reply->output_dir + (text_starts_with(reply->output_dir, "./") ? 2 : 0);
    if (path_stays_inside(wanted) && wanted[0] != '.')
        return wanted;
    if (text_is_name(reply->status->name))
        return arena_printf(memory, "runs/%s", reply->status->name);
    return arena_printf(memory, "runs/%" PRIu64, reply->status->run);
}

/* Summaries come last: whoever sees one can read all that it names. */
static drover_status write_files(output_folder *out, session *s, const Drover__FetchReply *reply,
                                 arena *memory, drover_error *err) {
    blob_item *items = ARENA_NEW(memory, blob_item, reply->n_files);
    for (int summaries = 0; summaries < 2; summaries++) {
        size_t count = 0;
        for (size_t i = 0; items && i < reply->n_files; i++) {
            char path[PATH_MAX];
            bool present = true;
            if (text_ends_with(reply->files[i]->name, "summary.json") == summaries)
                TRY(outputs_expect(out, reply->files[i], path, &present, err));
            if (!present)
                items[count++] =
                    (blob_item){.blob = reply->files[i]->blob, .path = arena_strdup(memory, path)};
        }
        TRY(arena_status(memory, err));
        TRY(session_download_all(s, items, count, err));
    }
    return report_write(out, true, err);
}

/* An earlier run's output may be this run's input, as an init_adapter or a target. */
static void keep_inputs(output_folder *out) {
    json_t *summary;
    drover_error ignored;
    outputs_read_summary(out->folder, &summary, &ignored);
    const json_t *inputs = json_object_get(summary, "inputs");
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        const json_t *input = json_array_get(inputs, i);
        outputs_keep(out, json_get_text(input, "name", ""), json_get_text(input, "sha256", ""));
    }
    json_decref(summary);
}

static drover_status write_folder(session *s, const char *folder, const Drover__FetchReply *reply,
                                  arena *memory, drover_error *err) {
    output_folder out;
    TRY(outputs_open(&out, folder, err));
    drover_status status = write_files(&out, s, reply, memory, err);
    /* Only a whole new set of results replaces the old. */
    bool whole = status == DROVER_OK && reply->status->state == DROVER__RUN_STATUS__STATE__SUCCEEDED;
    if (status == DROVER_OK)
        keep_inputs(&out);
    if (status == DROVER_OK && !whole)
        outputs_remove_old_commands(&out);
    drover_error ignored;
    drover_status closed = outputs_close(&out, whole, status == DROVER_OK ? err : &ignored);
    return status != DROVER_OK ? status : closed;
}

drover_status fetch_run(session *s, uint64_t run, const char **folder, arena *memory,
                        const Drover__FetchReply **reply, drover_error *err) {
    Drover__FetchRequest request = DROVER__FETCH_REQUEST__INIT;
    request.run = run;
    request.token = session_token(s, run);
    *reply = SESSION_CALL(s, &request, fetch_reply, memory, err);
    if (!*reply)
        return error_status(err);
    if (!(*reply)->status || (*reply)->n_files == 0)
        return error_set(err, DROVER_ERROR_FAILED, "run %" PRIu64 " has no outputs: %s", run,
                         (*reply)->status ? (*reply)->status->error : "");
    if (!*folder)
        *folder = default_folder(*reply, memory);
    TRY(arena_status(memory, err));
    output_lock lock;
    TRY(output_lock_take(&lock, *folder, OUTPUT_WRITTEN, err));
    drover_status status = write_folder(s, *folder, *reply, memory, err);
    output_lock_release(&lock);
    return status;
}
