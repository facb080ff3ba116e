#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli/amounts.h"
#include "cli/commands/commands.h"
#include "cli/experiment.h"
#include "cli/output/output.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/random.h"
#include "common/text.h"
#include "coordinator/server/garbage.h"
#include "proto/status.h"

static drover_status read_request(const cli_args *args, arena *memory, Drover__GcRequest *request,
                                  drover_error *err) {
    const char *texts[CLI_MAX_GIVEN];
    drover__gc_request__init(request);
    random_secret(&request->token, sizeof request->token);
    request->dry_run = args_has(args, "dry-run");
    request->n_names = args_all(args, "name", texts);
    request->names = (char **)arena_copy(memory, (const void *)texts, request->n_names * sizeof *texts);
    request->n_forget = args_all(args, "forget", texts);
    request->forget = ARENA_NEW(memory, uint64_t, request->n_forget);
    TRY(arena_status(memory, err));
    for (size_t i = 0; i < request->n_forget; i++)
        if (!text_to_u64(texts[i], &request->forget[i]))
            return error_input(err, "--forget: \"%s\" is not a run's id", texts[i]);
    request->keep_runs = request->n_names > 0 || args_has(args, "older-than") ? 0 : UINT32_MAX;
    TRY(amount_ms(args, "older-than", &request->keep_ms, err));
    return args_u32(args, "keep", 0, UINT32_MAX, &request->keep_runs, err);
}

static json_t *reply_json(const Drover__GcReply *reply, bool dry_run) {
    json_t *runs = json_array();
    for (size_t i = 0; i < reply->n_forgotten; i++) {
        const Drover__RunStatus *run = reply->forgotten[i];
        json_array_append_new(runs, json_pack("{sI so so ss sI}", "run", (json_int_t)run->run, "name",
                                              json_from_text(run->name), "owner",
                                              json_from_text(run->owner[0] ? run->owner : NULL), "status",
                                              status_run_state(run->state), "ended_unix_ms",
                                              (json_int_t)run->ended_unix_ms));
    }
    return json_pack("{si si sI sI sb so}", "runs_forgotten", reply->runs_forgotten, "runs_kept",
                     reply->runs_kept, "blobs_deleted", (json_int_t)reply->blobs_deleted, "bytes_freed",
                     (json_int_t)reply->bytes_freed, "dry_run", dry_run, "forgotten", runs);
}

static void warn_of_idle_options(const Drover__GcRequest *request, const Drover__GcReply *reply) {
    for (size_t i = 0; i < request->n_forget; i++) {
        size_t at = 0;
        while (at < reply->n_forgotten && reply->forgotten[at]->run != request->forget[i])
            at++;
        if (at == reply->n_forgotten)
            log_warning("there is no run %" PRIu64, request->forget[i]);
    }
    for (size_t i = 0; i < request->n_names; i++) {
        size_t at = 0;
        while (at < reply->n_forgotten && strcmp(reply->forgotten[at]->name, request->names[i]) != 0)
            at++;
        if (at == reply->n_forgotten)
            log_info("no run named '%s' is to be forgotten", request->names[i]);
    }
}

static drover_status print_reply(const cli_args *args, const Drover__GcRequest *request,
                                 const Drover__GcReply *reply, drover_error *err) {
    warn_of_idle_options(request, reply);
    bool dry_run = args_has(args, "dry-run");
    if (args_has(args, "json"))
        return output_json(reply_json(reply, dry_run), err);
    char text[TEXT_NUMBER_BYTES];
    for (size_t i = 0; i < reply->n_forgotten; i++) {
        const Drover__RunStatus *run = reply->forgotten[i];
        double age_s = (double)(clock_unix_ms() - (int64_t)run->ended_unix_ms) / 1000;
        char ending[2 * TEXT_NUMBER_BYTES] = "unfinished";
        if (status_has_ended(run))
            snprintf(ending, sizeof ending, "%s %s ago", status_run_state(run->state),
                     text_from_duration(age_s > 0 ? age_s : 0, text));
        output_line("%s run %" PRIu64 " (%s)%s%s, %s", dry_run ? "Would forget" : "Forgot", run->run,
                    run->name, run->owner[0] ? " of " : "", run->owner, ending);
    }
    output_printf("%s %s in %" PRIu64 " blobs. Runs forgotten: %u; kept: %u.\n",
                  dry_run ? "Would free" : "Freed", text_from_bytes(reply->bytes_freed, text),
                  reply->blobs_deleted, reply->runs_forgotten, reply->runs_kept);
    return DROVER_OK;
}

static drover_status collect_online(const cli_args *args, session *s, arena *memory, drover_error *err) {
    Drover__GcRequest request;
    TRY(read_request(args, memory, &request, err));
    const Drover__GcReply *reply = SESSION_CALL(s, &request, gc_reply, memory, err);
    return reply ? print_reply(args, &request, reply, err) : error_status(err);
}

static drover_status collect_offline(const cli_args *args, arena *memory, drover_error *err) {
    const char *folder = args_text(args, "state");
    char inner[PATH_MAX];
    Drover__GcRequest request;
    Drover__GcReply reply;
    if (args_has(args, "join"))
        return error_input(
            err, "gc takes --join for a running coordinator, or --state for a stopped one, not both");
    TRY(read_request(args, memory, &request, err));
    TRY(path_join(inner, folder, ".drover", err));
    TRY(garbage_collect_offline(file_is_folder(inner) ? inner : folder, &request, memory, &reply, err));
    return print_reply(args, &request, &reply, err);
}

static drover_status collect(const cli_args *args, drover_error *err) {
    if (!args_has(args, "state"))
        return experiment_with_session(args, collect_online, err);
    arena memory = {0};
    drover_status status = collect_offline(args, &memory, err);
    arena_free(&memory);
    return status;
}

const cli_command cli_gc = {
    .name = "gc",
    .operands = "",
    .summary = "Free the blobs that no kept run needs",
    .details =
        "Every run is kept unless an option says otherwise, and only --forget takes an unfinished one.\n"
        "Given together, --keep, --older-than and --name forget only what each of them would.\n"
        "A forgotten run can no longer be fetched, and its jobs leave the cache.",
    .example = "drover gc --keep 10 --older-than 30d --join client.join",
    .options =
        (const cli_option[]){
            OPTION_JOIN,
            {"state", "DIR", "A stopped coordinator's state folder, or the output folder of drover run"},
            {"keep", "N", "Forget all finished runs but the N that ended last"},
            {"older-than", "TIME", "Forget the runs that ended longer ago than this, such as 30d"},
            {"name", "NAME", "Forget the finished runs of this experiment; repeatable"},
            {"forget", "RUN", "Forget this run, with --state even if it is unfinished; repeatable"},
            {"dry-run", NULL, "Say what would go, and delete nothing"},
            OPTION_JSON,
            {0}},
    .run = collect,
};
