#include "coordinator/server/garbage.h"

#include <stdlib.h>
#include <string.h>

#include "common/clock.h"
#include "coordinator/server/state_folder.h"

/* File times are coarser than the clock. */
#define CLOCK_SLACK_MS 20

typedef struct {
    state_store *store;
    const garbage_rules *rules;
    arena *memory;
    Drover__GcReply *reply;
    text_table released;     /* the hashes that the forgotten runs used */
    int64_t quiet_before_ms; /* no work in progress can have made a blob before this */
} chooser;

static bool is_listed(const Drover__GcRequest *request, uint64_t run) {
    for (size_t i = 0; i < request->n_forget; i++)
        if (request->forget[i] == run)
            return true;
    return false;
}

static int last_ended_first(const void *a, const void *b) {
    const store_run *left = a, *right = b;
    if (left->ended_ms != right->ended_ms)
        return left->ended_ms < right->ended_ms ? 1 : -1;
    return left->id < right->id ? 1 : -1;
}

/* `kept` counts the finished runs that stay, for each of the request's names or else for all. */
static bool stays(const garbage_rules *rules, const store_run *run, uint32_t *kept) {
    const Drover__GcRequest *request = rules->request;
    size_t name = 0;
    while (name < request->n_names && strcmp(request->names[name], run->name) != 0)
        name++;
    if (is_listed(request, run->id))
        return false;
    if (!store_run_has_ended(run) || (request->n_names > 0 && name == request->n_names))
        return true;
    uint64_t age_ms = rules->unix_ms > run->ended_ms ? (uint64_t)(rules->unix_ms - run->ended_ms) : 0;
    return kept[name]++ < request->keep_runs || age_ms < request->keep_ms;
}

static void forget(chooser *c, const store_run *run) {
    arena memory = {0};
    size_t count;
    const hash256 *blobs =
        store_release_blobs(c->store, (store_job_id){run->id, STORE_WHOLE_RUN}, &memory, &count);
    for (size_t i = 0; i < count; i++)
        c->memory->failed |= text_table_add(&c->released, &blobs[i], sizeof blobs[i]) == TABLE_NONE;
    arena_free(&memory);
    store_forget_run(c->store, run->id);
    Drover__RunStatus *status = CODEC_NEW(c->memory, RunStatus, run_status);
    if (!status)
        return;
    status->run = run->id;
    status->name = (char *)run->name;
    status->owner = (char *)run->owner;
    status->state = (Drover__RunStatus__State)run->state;
    status->submitted_unix_ms = (uint64_t)run->submitted_ms;
    status->ended_unix_ms = (uint64_t)run->ended_ms;
    c->reply->forgotten[c->reply->n_forgotten++] = status;
    c->reply->runs_forgotten++;
}

static void choose_runs(chooser *c) {
    int64_t young_ms = c->rules->unix_ms - GARBAGE_YOUNG_MS;
    c->quiet_before_ms = c->rules->making_outputs ? young_ms : INT64_MAX;
    size_t count;
    store_run *runs = store_read_runs(c->store, UINT32_MAX, c->memory, &count);
    uint32_t *kept = ARENA_NEW(c->memory, uint32_t, c->rules->request->n_names + 1);
    c->reply->forgotten = ARENA_NEW(c->memory, Drover__RunStatus *, count);
    if (count == 0 || c->memory->failed)
        return;
    qsort(runs, count, sizeof *runs, last_ended_first);
    for (const store_run *run = runs; run < runs + count; run++) {
        if (!stays(c->rules, run, kept)) {
            forget(c, run);
            continue;
        }
        c->reply->runs_kept++;
        int64_t since_ms = run->submitted_ms > young_ms ? run->submitted_ms : young_ms;
        if (!store_run_has_ended(run) && since_ms < c->quiet_before_ms)
            c->quiet_before_ms = since_ms;
    }
}

static bool is_garbage(const chooser *c, const blob_store_entry *entry) {
    const garbage_rules *rules = c->rules;
    if (entry->corrupt)
        return true;
    bool known = rules->offline ||
                 (!entry->partial && text_table_find(&c->released, &entry->hash, HASH_BYTES) != TABLE_NONE);
    int64_t spared_from_ms = known ? c->quiet_before_ms : rules->unix_ms - GARBAGE_YOUNG_MS;
    return entry->modified_unix_ms < spared_from_ms - CLOCK_SLACK_MS &&
           (!rules->claimed || text_table_find(rules->claimed, &entry->hash, HASH_BYTES) == TABLE_NONE) &&
           !store_blob_is_used(c->store, &entry->hash);
}

drover_status garbage_choose(state_store *store, const garbage_rules *rules, buffer *listing, arena *memory,
                             Drover__GcReply *reply, drover_error *err) {
    const Drover__GcRequest *request = rules->request;
    for (size_t i = 0; i < request->n_forget && !rules->offline; i++) {
        const store_run *run = store_read_run(store, request->forget[i], memory);
        if (run && !store_run_has_ended(run))
            return error_input(err, "run %llu has not ended: cancel it first", (unsigned long long)run->id);
    }
    drover__gc_reply__init(reply);
    chooser c = {.store = store, .rules = rules, .memory = memory, .reply = reply};
    if (request->dry_run)
        store_begin_trial(store);
    choose_runs(&c);
    blob_store_entry *entries = BUFFER_ITEMS(listing, blob_store_entry);
    for (size_t i = 0; i < BUFFER_COUNT(listing, blob_store_entry); i++) {
        if (is_garbage(&c, &entries[i])) {
            reply->bytes_freed += entries[i].stored_bytes;
            entries[reply->blobs_deleted++] = entries[i];
        }
    }
    if (request->dry_run)
        store_end_trial(store);
    if (listing->size > 0)
        buffer_resize(listing, request->dry_run ? 0 : reply->blobs_deleted * sizeof *entries);
    text_table_free(&c.released);
    if (arena_status(memory, err) != DROVER_OK)
        store_fail(store, err);
    return store_status(store, err);
}

/* The blobs go first, to make room for the commit. A run that then outlives a crash has merely lost them. */
static drover_status collect(state_folder *folder, const Drover__GcRequest *request, buffer *listing,
                             arena *memory, Drover__GcReply *reply, drover_error *err) {
    garbage_rules rules = {.request = request, .unix_ms = clock_unix_ms(), .offline = true};
    TRY(blob_store_list(&folder->blobs, listing, err));
    TRY(garbage_choose(folder->store, &rules, listing, memory, reply, err));
    if (request->dry_run)
        return DROVER_OK;
    for (size_t i = 0; i < BUFFER_COUNT(listing, blob_store_entry); i++)
        TRY(blob_store_remove_entry(&folder->blobs, &BUFFER_ITEMS(listing, blob_store_entry)[i], err));
    TRY(state_folder_drop_reserve(folder, err));
    return store_commit(folder->store, err);
}

drover_status garbage_collect_offline(const char *state_dir, const Drover__GcRequest *request, arena *memory,
                                      Drover__GcReply *reply, drover_error *err) {
    state_folder folder;
    buffer listing = {0};
    drover_status status = state_folder_open(&folder, state_dir, true, err);
    if (status == DROVER_OK)
        status = collect(&folder, request, &listing, memory, reply, err);
    buffer_free(&listing);
    state_folder_close(&folder);
    return status;
}
