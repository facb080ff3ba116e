/* The commands that look after a coordinator: gc and keys rotate. */
#include <inttypes.h>

#include "cli/commands/commands.h"
#include "cli/experiment.h"
#include "cli/output/output.h"
#include "common/random.h"
#include "common/text.h"

static drover_status collect(const cli_args *args, session *s, arena *memory, drover_error *err) {
    const char *texts[CLI_MAX_GIVEN];
    uint64_t forget[CLI_MAX_GIVEN];
    Drover__GcRequest request = DROVER__GC_REQUEST__INIT;
    request.keep_runs = UINT32_MAX;
    request.dry_run = args_has(args, "dry-run");
    request.forget = forget;
    request.n_forget = args_all(args, "forget", texts);
    for (size_t i = 0; i < request.n_forget; i++)
        if (!text_to_u64(texts[i], &forget[i]))
            return error_input(err, "--forget: \"%s\" is not a run's id", texts[i]);
    TRY(args_u32(args, "keep", 0, UINT32_MAX, &request.keep_runs, err));
    const Drover__GcReply *reply = SESSION_CALL(s, &request, gc_reply, memory, err);
    if (!reply)
        return error_status(err);
    if (args_has(args, "json"))
        return output_json(json_pack("{si si sI sI sb}", "runs_forgotten", reply->runs_forgotten, "runs_kept",
                                     reply->runs_kept, "blobs_deleted", (json_int_t)reply->blobs_deleted,
                                     "bytes_freed", (json_int_t)reply->bytes_freed, "dry_run",
                                     request.dry_run),
                           err);
    char size[TEXT_NUMBER_BYTES];
    output_printf("%s %s in %" PRIu64 " blobs. Runs forgotten: %u; kept: %u.\n",
                  request.dry_run ? "Would free" : "Freed", text_from_bytes(reply->bytes_freed, size),
                  reply->blobs_deleted, reply->runs_forgotten, reply->runs_kept);
    return DROVER_OK;
}

static drover_status rotate(const cli_args *args, session *s, arena *memory, drover_error *err) {
    Drover__RotateRequest request = DROVER__ROTATE_REQUEST__INIT;
    random_secret(&request.token, sizeof request.token);
    request.token |= 1;
    request.workers = args_has(args, "workers") || !args_has(args, "clients");
    request.clients = args_has(args, "clients") || !args_has(args, "workers");
    TRY(args_u32(args, "grace", 0, 30 * 24 * 3600, &request.grace_s, err));
    const Drover__RotateReply *reply = SESSION_CALL(s, &request, rotate_reply, memory, err);
    if (!reply)
        return error_status(err);
    if (args_has(args, "json")) {
        json_t *files = json_array();
        for (size_t i = 0; i < reply->n_join_files; i++)
            json_array_append_new(files, json_from_text(reply->join_files[i]));
        return output_json(json_pack("{so si}", "join_files", files, "grace_s", request.grace_s), err);
    }
    output_printf("Copy the new join files from the coordinator's machine:\n");
    for (size_t i = 0; i < reply->n_join_files; i++)
        output_printf("  %s\n", reply->join_files[i]);
    if (request.grace_s)
        output_printf("The old keys work for %u more seconds.\n", request.grace_s);
    else
        output_printf("The old keys no longer work.\n");
    return DROVER_OK;
}

SESSION_COMMAND(gc_command, collect)
SESSION_COMMAND(rotate_command, rotate)

const cli_command cli_gc = {
    .name = "gc",
    .operands = "",
    .summary = "Free the blobs that no kept run needs",
    .details =
        "Every run is kept unless --keep or --forget says otherwise, and an unfinished one always is.\n"
        "A forgotten run can no longer be fetched, and its jobs leave the cache.",
    .example = "drover gc --keep 10 --join client.join",
    .options = (const cli_option[]){OPTION_JOIN,
                                    {"keep", "N", "Forget all finished runs but the latest N"},
                                    {"forget", "RUN", "Forget this run; repeatable"},
                                    {"dry-run", NULL, "Say what would go, and delete nothing"},
                                    OPTION_JSON,
                                    {0}},
    .run = gc_command,
};

const cli_command cli_keys_rotate = {
    .name = "keys rotate",
    .operands = "",
    .summary = "Replace the workers' and the clients' keys, and rewrite the join files",
    .example = "drover keys rotate --workers --grace 600 --join client.join",
    .options = (const cli_option[]){OPTION_JOIN,
                                    {"workers", NULL, "Only the workers' key"},
                                    {"clients", NULL, "Only the clients' key"},
                                    {"grace", "SECONDS", "How long the old keys go on working (default: 0)"},
                                    OPTION_JSON,
                                    {0}},
    .run = rotate_command,
};
