/* The commands that look after a coordinator: drain and keys rotate. */
#include <string.h>

#include "cli/commands/commands.h"
#include "cli/experiment.h"
#include "cli/output/output.h"
#include "common/clock.h"
#include "common/random.h"

static drover_status count_namesakes(session *s, const char *name, size_t *count, drover_error *err) {
    arena memory = {0};
    Drover__WorkersRequest request = DROVER__WORKERS_REQUEST__INIT;
    const Drover__WorkersReply *reply = SESSION_CALL(s, &request, workers_reply, &memory, err);
    *count = 0;
    for (size_t i = 0; reply && i < reply->n_workers; i++) {
        const Drover__WorkerStatus *worker = reply->workers[i];
        *count += worker->info && worker->state == DROVER__WORKER_STATUS__STATE__DRAINING &&
                  strcmp(worker->info->name, name) == 0;
    }
    drover_status status = reply ? DROVER_OK : error_status(err);
    arena_free(&memory);
    return status;
}

static drover_status drain(const cli_args *args, session *s, arena *memory, drover_error *err) {
    enum { POLL_MS = 200 };
    Drover__DrainRequest request = DROVER__DRAIN_REQUEST__INIT;
    request.worker = (char *)args->operands[0];
    const Drover__DrainReply *reply = SESSION_CALL(s, &request, drain_reply, memory, err);
    if (!reply)
        return error_status(err);
    if (args_has(args, "json"))
        TRY(output_json(json_pack("{so si si}", "worker", json_from_text(request.worker), "workers",
                                  reply->workers, "running", reply->running),
                        err));
    else if (reply->running == 0)
        output_printf("%s is idle, and leaves now.\n", request.worker);
    else
        output_printf("%s takes no more jobs, and leaves when the %u that it is running %s ended.\n",
                      request.worker, reply->running, reply->running == 1 ? "has" : "have");
    fflush(stdout);
    for (size_t left = args_has(args, "wait"); left > 0;) {
        clock_sleep_ms(POLL_MS);
        TRY(count_namesakes(s, request.worker, &left, err));
    }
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

SESSION_COMMAND(drain_command, drain)
SESSION_COMMAND(rotate_command, rotate)

const cli_command cli_drain = {
    .name = "drain",
    .operands = "WORKER",
    .summary = "Have a worker finish what it runs, take no more, and exit",
    .example = "drover drain node1 --wait --join client.join",
    .options =
        (const cli_option[]){OPTION_JOIN, {"wait", NULL, "Return only when it has left"}, OPTION_JSON, {0}},
    .run = drain_command,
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
