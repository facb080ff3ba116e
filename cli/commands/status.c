/* The commands that look at a cluster: status, workers and logs. */
#include <inttypes.h>
#include <time.h>

#include "cli/commands/commands.h"
#include "cli/experiment.h"
#include "cli/output/output.h"
#include "cli/output/progress.h"
#include "common/clock.h"
#include "common/text.h"
#include "proto/status.h"

enum { TIME_TEXT_BYTES = 32, FOLLOW_POLL_MS = 500 };

static char *format_time(uint64_t unix_ms, char text[TIME_TEXT_BYTES]) {
    time_t seconds = (time_t)(unix_ms / 1000);
    struct tm parts;
    if (!localtime_r(&seconds, &parts) || !strftime(text, TIME_TEXT_BYTES, "%F %T", &parts))
        text[0] = '\0';
    return text;
}

static const char *or_dash(const char *text) {
    return text[0] ? text : "-";
}

static void print_waits(const Drover__RunStatus *run) {
    for (size_t i = 0; i < run->n_waits; i++)
        output_line("run %" PRIu64 ": %u waiting, such as %s: %s", run->run, run->waits[i]->jobs,
                    run->waits[i]->example, run->waits[i]->reason);
}

static drover_status print_runs(const Drover__StatusReply *reply, drover_error *err) {
    output_table table;
    output_table_begin(&table, ">run|name|status|submitted|owner|>priority|jobs");
    for (size_t i = 0; i < reply->n_runs; i++) {
        const Drover__RunStatus *run = reply->runs[i];
        char time[TIME_TEXT_BYTES];
        buffer counts = {0};
        if (run->counts)
            progress_describe_counts(run->counts, &counts);
        output_table_cell(&table, "%" PRIu64, run->run);
        output_table_cell(&table, "%s", run->name);
        output_table_cell(&table, "%s", status_run_state(run->state));
        output_table_cell(&table, "%s", format_time(run->submitted_unix_ms, time));
        output_table_cell(&table, "%s", or_dash(run->owner));
        output_table_cell(&table, "%d", run->priority);
        output_table_cell(&table, "%s", buffer_text(&counts));
        buffer_free(&counts);
    }
    TRY(output_table_end(&table, err));
    for (size_t i = 0; i < reply->n_runs; i++)
        print_waits(reply->runs[i]);
    output_printf("%s%u worker%s connected\n", reply->n_runs ? "" : "No runs yet; ", reply->workers,
                  reply->workers == 1 ? "" : "s");
    return DROVER_OK;
}

static drover_status print_run(Drover__RunStatus *run, drover_error *err) {
    buffer text = {0};
    Drover__RunStatus without_waits = *run;
    without_waits.n_waits = 0;
    progress_describe(&without_waits, &text);
    output_printf("run %" PRIu64 " (%s) %s: %s", run->run, run->name, status_run_state(run->state),
                  buffer_text(&text));
    buffer_free(&text);
    print_waits(run);
    if (run->error[0])
        output_printf("error: %s\n", run->error);

    output_table table;
    output_table_begin(&table, "job|status|>attempts|worker|>time|error");
    for (size_t i = 0; i < run->n_jobs; i++) {
        const Drover__JobStatus *job = run->jobs[i];
        char time[TEXT_NUMBER_BYTES];
        output_table_cell(&table, "%s", job->name);
        output_table_cell(&table, "%s", job->cached ? "cached" : status_job_state(job->state));
        output_table_cell(&table, "%u", job->attempts);
        output_table_cell(&table, "%s", or_dash(job->worker));
        output_table_cell(&table, "%s",
                          job->elapsed_ms ? text_from_duration((double)job->elapsed_ms / 1000, time) : "-");
        output_table_cell(&table, "%s", or_dash(job->error));
    }
    output_printf("\n");
    TRY(output_table_end(&table, err));
    if (run->n_jobs < run->counts->total)
        output_printf("and %zu more jobs; --all lists them\n", run->counts->total - run->n_jobs);
    return DROVER_OK;
}

static drover_status show_status(const cli_args *args, session *s, arena *memory, drover_error *err) {
    enum { USUAL_JOBS = 1000 };
    uint64_t id;
    TRY(experiment_run_operand(args, &id, err));
    if (id) {
        Drover__RunStatus *run;
        TRY(session_run_status(s, id, args_has(args, "all") ? UINT32_MAX : USUAL_JOBS, 0, memory, &run, err));
        return args_has(args, "json") ? output_json(status_run_json(run), err) : print_run(run, err);
    }
    Drover__StatusRequest request = DROVER__STATUS_REQUEST__INIT;
    const Drover__StatusReply *reply = SESSION_CALL(s, &request, status_reply, memory, err);
    if (!reply)
        return error_status(err);
    if (!args_has(args, "json"))
        return print_runs(reply, err);
    json_t *runs = json_array();
    for (size_t i = 0; i < reply->n_runs; i++)
        json_array_append_new(runs, status_run_json(reply->runs[i]));
    return output_json(json_pack("{so si}", "runs", runs, "workers", reply->workers), err);
}

static void add_links_cell(output_table *table, const Drover__WorkerStatus *worker) {
    if (!worker->peer_address[0])
        output_table_cell(table, "relay");
    else if (worker->peers_relayed)
        output_table_cell(table, "%s (%u of %u relayed)", worker->peer_address, worker->peers_relayed,
                          worker->peers_relayed + worker->peers_linked);
    else
        output_table_cell(table, "%s%s", worker->peer_address, worker->unreachable ? " (unreachable)" : "");
}

static void add_worker_row(output_table *table, const Drover__WorkerStatus *worker) {
    const Drover__WorkerInfo *info = worker->info;
    char memory[TEXT_NUMBER_BYTES];
    output_table_cell(table, "%s", info->name);
    output_table_cell(table, "%s", status_worker_state(worker->state));
    output_table_cell(table, "%u", info->threads);
    output_table_cell(table, "%s", text_from_bytes(info->memory_bytes, memory));
    output_table_cell(table, "%s", or_dash(info->cpu));
    output_table_cell(table, "%s", or_dash(info->isa));
    output_table_cell(table, "%s", info->commands ? "yes" : "no");
    output_table_cell(table, "%" PRIu64, worker->succeeded);
    output_table_cell(table, "%" PRIu64, worker->failed);
    output_table_cell(table, "%u/%u", worker->running, info->slots ? info->slots : 1);
    output_table_cell(table, "%zu", info->n_gpus);
    buffer labels = {0};
    for (size_t i = 0; i < info->n_labels; i++)
        buffer_printf(&labels, "%s%s=%s", i ? "," : "", info->labels[i]->key, info->labels[i]->value);
    output_table_cell(table, "%s", or_dash(buffer_text(&labels)));
    buffer_free(&labels);
    add_links_cell(table, worker);
    if (worker->run)
        output_table_cell(table, "run %" PRIu64 ": %s%s", worker->run, worker->job,
                          worker->running > 1 ? ", and more" : "");
    else
        output_table_cell(table, "-");
}

static drover_status show_workers(const cli_args *args, session *s, arena *memory, drover_error *err) {
    Drover__WorkersRequest request = DROVER__WORKERS_REQUEST__INIT;
    const Drover__WorkersReply *reply = SESSION_CALL(s, &request, workers_reply, memory, err);
    if (!reply)
        return error_status(err);
    if (args_has(args, "json")) {
        json_t *workers = json_array();
        for (size_t i = 0; i < reply->n_workers; i++)
            json_array_append_new(workers, status_worker_json(reply->workers[i]));
        return output_json(json_pack("{so}", "workers", workers), err);
    }
    if (reply->n_workers == 0)
        output_printf("No worker is connected.\n");
    output_table table;
    output_table_begin(
        &table,
        "worker|status|>threads|>memory|cpu|kernels|commands|>done|>failed|>slots|>gpus|labels|links|job");
    for (size_t i = 0; i < reply->n_workers; i++)
        if (reply->workers[i]->info)
            add_worker_row(&table, reply->workers[i]);
    return output_table_end(&table, err);
}

static drover_status print_entry(const Drover__LogEntry *entry, bool as_json, drover_error *err) {
    char time[TIME_TEXT_BYTES];
    if (!as_json) {
        output_printf("%s  %s%s%s%s%s\n", format_time(entry->unix_ms, time), entry->worker,
                      entry->worker[0] ? "  " : "", entry->job, entry->job[0] ? ": " : "", entry->text);
        return DROVER_OK;
    }
    json_t *value = json_pack("{sI so so so}", "unix_ms", (json_int_t)entry->unix_ms, "job",
                              json_from_text(entry->job[0] ? entry->job : NULL), "worker",
                              json_from_text(entry->worker[0] ? entry->worker : NULL), "text",
                              json_from_text(entry->text));
    buffer line = {0};
    json_write(&line, value, 0);
    drover_status status = buffer_status(&line, err);
    if (status == DROVER_OK)
        puts(line.data);
    buffer_free(&line);
    json_decref(value);
    return status;
}

static drover_status show_logs(const cli_args *args, session *s, arena *memory, drover_error *err) {
    Drover__LogsRequest request = DROVER__LOGS_REQUEST__INIT;
    TRY(experiment_run_operand(args, &request.run, err));
    for (;; arena_free(memory)) {
        const Drover__LogsReply *reply = SESSION_CALL(s, &request, logs_reply, memory, err);
        if (!reply)
            return error_status(err);
        for (size_t i = 0; i < reply->n_entries; i++) {
            TRY(print_entry(reply->entries[i], args_has(args, "json"), err));
            request.after = reply->entries[i]->sequence;
        }
        if (reply->more)
            continue;
        if (reply->ended || !args_has(args, "follow"))
            return DROVER_OK;
        fflush(stdout);
        clock_sleep_ms(FOLLOW_POLL_MS);
    }
}

SESSION_COMMAND(status, show_status)
SESSION_COMMAND(workers, show_workers)
SESSION_COMMAND(logs, show_logs)

const cli_command cli_status = {
    .name = "status",
    .operands = "[RUN]",
    .summary = "List the runs, or one run's jobs and why any are waiting",
    .example = "drover status 3 --join client.join",
    .options =
        (const cli_option[]){
            OPTION_JOIN, {"all", NULL, "List every job, not the first 1,000"}, OPTION_JSON, {0}},
    .run = status,
};

const cli_command cli_workers = {
    .name = "workers",
    .operands = "",
    .summary = "List the connected workers",
    .example = "drover workers --join client.join",
    .options = (const cli_option[]){OPTION_JOIN, OPTION_JSON, {0}},
    .run = workers,
};

const cli_command cli_logs = {
    .name = "logs",
    .operands = "RUN",
    .summary = "Print a run's log",
    .example = "drover logs 3 --follow --join client.join",
    .options = (const cli_option[]){OPTION_JOIN,
                                    {"follow", NULL, "Go on until the run ends"},
                                    {"json", NULL, "Print JSON Lines"},
                                    {0}},
    .run = logs,
};
