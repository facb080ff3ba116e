/* Each piece of the input is a run of its own. Two are in flight, so workers have the next while the last
 * shards of one finish. */
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include <drover/team.h>

#include "cli/commands/commands.h"
#include "cli/interrupt.h"
#include "cli/local_run.h"
#include "client/config/sections/section.h"
#include "client/dataset/files.h"
#include "client/predictions.h"
#include "client/prepare/predict.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "proto/status.h"

enum { POLL_MS = 250, PLAIN_PROGRESS_MS = 10000, MOST_PIECE_ROWS = 1 << 20 };

typedef struct {
    uint64_t run; /* 0: there is none. */
    hash256 hash;
    size_t rows;
} piece;

typedef struct {
    predictor *predictor;
    predictions output;
    session *session;
    bool local, started, terminal;
    piece waiting;
    uint64_t finished_run; /* The last that was fetched. */
    uint64_t kept_rows;
    int64_t start_ms, shown_ms;
} job;

/* ---- Progress ---- */

static void show_progress(job *j, const Drover__RunStatus *run) {
    int64_t now_ms = clock_now_ms();
    if (!j->terminal && now_ms - j->shown_ms < PLAIN_PROGRESS_MS)
        return;
    j->shown_ms = now_ms;
    const Drover__JobCounts *counts = run->counts;
    uint64_t rows =
        j->output.rows + (counts && counts->total ? j->waiting.rows * counts->succeeded / counts->total : 0);
    double seconds = (double)(now_ms - j->start_ms + 1) / 1000;
    char time[TEXT_NUMBER_BYTES], count[TEXT_NUMBER_BYTES];
    buffer line = {0};
    buffer_printf(&line, "%s[%s] %s rows done, %.1f rows/s", j->terminal ? "\r\x1b[K" : "",
                  text_from_duration(seconds, time), text_from_count(rows, count),
                  (double)(rows - j->kept_rows) / seconds);
    if (run->n_waits && !run->n_running) {
        buffer_append_text(&line, "; waiting: ");
        text_append_terminal(&line, run->waits[0]->reason, strlen(run->waits[0]->reason), false);
    }
    buffer_append_text(&line, j->terminal ? "" : "\n");
    fd_write_all(STDERR_FILENO, line.data, line.size);
    buffer_free(&line);
}

static drover_status await_run(job *j, drover_error *err) {
    drover_status status = DROVER_OK;
    for (bool ended = false; status == DROVER_OK && !ended;) {
        arena memory = {0};
        Drover__RunStatus *run;
        status = session_run_status(j->session, j->waiting.run, 0, POLL_MS, &memory, &run, err);
        if (status == DROVER_OK && (ended = status_has_ended(run)))
            status = experiment_outcome(run, err);
        if (status == DROVER_OK)
            show_progress(j, run);
        arena_free(&memory);
    }
    if (j->terminal)
        fd_write_all(STDERR_FILENO, "\r\x1b[K", 4);
    return status;
}

/* ---- Pieces ---- */

/* Forgets the run before, so that the coordinator's folder does not grow with the file. The last stays, and
 * with it the model's blobs. */
static drover_status forget_last_run(job *j, arena *memory, drover_error *err) {
    Drover__GcRequest request = DROVER__GC_REQUEST__INIT;
    uint64_t last = j->finished_run;
    request.keep_runs = UINT32_MAX;
    request.forget = &last;
    request.n_forget = 1;
    j->finished_run = j->waiting.run;
    return !last || SESSION_CALL(j->session, &request, gc_reply, memory, err) ? DROVER_OK : error_status(err);
}

static drover_status fetch_piece(job *j, arena *memory, drover_error *err) {
    Drover__FetchRequest request = DROVER__FETCH_REQUEST__INIT;
    request.run = j->waiting.run;
    const Drover__FetchReply *reply = SESSION_CALL(j->session, &request, fetch_reply, memory, err);
    if (!reply)
        return error_status(err);
    const Drover__Blob *samples = NULL;
    for (size_t i = 0; i < reply->n_files; i++)
        if (text_starts_with(reply->files[i]->name, "tasks/") &&
            text_ends_with(reply->files[i]->name, ".jsonl"))
            samples = reply->files[i]->blob;
    if (!samples)
        return error_set(err, DROVER_ERROR_FAILED, "run %" PRIu64 " has no predictions", request.run);
    char path[PATH_MAX];
    TRY(path_join(path, j->output.folder, "piece.jsonl", err));
    TRY(session_download(j->session, samples, path, err));
    TRY(predictions_add(&j->output, &j->waiting.hash, j->waiting.rows, path, err));
    return forget_last_run(j, memory, err);
}

static drover_status finish_waiting(job *j, drover_error *err) {
    if (!j->waiting.run)
        return DROVER_OK;
    TRY(await_run(j, err));
    arena memory = {0};
    drover_status status = fetch_piece(j, &memory, err);
    arena_free(&memory);
    return status;
}

static drover_status take_piece(void *user, const preparation *prepared, size_t rows, drover_error *err) {
    job *j = user;
    piece next = {.hash = codec_hash(&prepared->submission->base, CODEC_ALL_FIELDS), .rows = rows};
    TRY(interrupt_check(NULL, err));
    if (!j->started && predictions_keep(&j->output, &next.hash, rows))
        return DROVER_OK;
    bool first = !j->started, resumed;
    if (first) {
        char count[TEXT_NUMBER_BYTES];
        j->started = true;
        j->kept_rows = j->output.rows;
        j->start_ms = j->shown_ms = clock_now_ms();
        if (j->kept_rows)
            log_info("resuming after %s rows", text_from_count(j->kept_rows, count));
    }
    /* The first local run takes over from, or cancels, those that an earlier start left. */
    TRY(first && j->local ? local_submit(j->session, prepared, &next.run, err)
                          : session_submit(j->session, prepared, false, &next.run, &resumed, err));
    TRY(finish_waiting(j, err));
    j->waiting = next;
    return DROVER_OK;
}

static drover_status drive(const cli_args *args, session *s, void *user, drover_error *err) {
    job *j = user;
    (void)args;
    j->session = s;
    TRY(predictor_read(j->predictor, take_piece, j, err));
    return finish_waiting(j, err);
}

static drover_status drive_on_cluster(const cli_args *args, job *j, drover_error *err) {
    const session_options options = {.join_path = args_text(args, "join"), .check = interrupt_check};
    session *s;
    TRY(session_open(&options, &s, err));
    interrupt_catch();
    drover_status status = drive(args, s, j, err);
    session_close(s);
    return status == DROVER_ERROR_INTERRUPTED
               ? error_set(err, status, "interrupted; run the same command again to resume")
               : status;
}

/* ---- The command ---- */

static drover_status read_format(const char *name, config_format *format, drover_error *err) {
    const config_key *key;
    for (size_t i = 0; strcmp((key = config_section_key(&config_split_section, i))->name, "format") != 0;)
        i++;
    for (*format = CONFIG_FORMAT_AUTO; name && strcmp(key->words[*format], name) != 0;)
        if (!key->words[++*format])
            return error_input(err, "--format must be jsonl, json, csv, tsv, parquet or text, not \"%s\"",
                               name);
    return DROVER_OK;
}

static drover_status read_options(const cli_args *args, const char *columns[CLI_MAX_GIVEN],
                                  predict_options *o, drover_error *err) {
    *o = (predict_options){.model = args_text(args, "model"),
                           .adapter = args_text(args, "adapter"),
                           .input = {.where = "--input",
                                     .evaluates = true,
                                     .split = args_text(args, "split"),
                                     .encoding = args_text(args, "encoding"),
                                     .delimiter = args_text(args, "delimiter"),
                                     .columns = {columns, args_all(args, "column", columns)},
                                     .text = args_text(args, "text"),
                                     .text_pair = args_text(args, "text-pair"),
                                     .prompt = args_text(args, "prompt"),
                                     .system = args_text(args, "system"),
                                     .chat = args_has(args, "chat")}};
    if (!o->adapter)
        TRY(args_require(args, "model", &o->model, err));
    TRY(args_require(args, "input", &o->input.path, err));
    TRY(read_format(args_text(args, "format"), &o->input.format, err));
    const char *delimiter = o->input.delimiter;
    if (delimiter && (strlen(delimiter) != 1 || strchr("\"\r\n", *delimiter)))
        return error_input(err, "--delimiter must be one ASCII character, and no quote or line end");
    if (args_has(args, "precision"))
        TRY(drover_precision_parse(args_text(args, "precision"), &o->precision, err));
    if (args_has(args, "join") && (args_has(args, "workers") || args_has(args, "threads")))
        return error_input(err, "--workers and --threads are for this machine, and --join for a cluster");
    TRY(args_u32(args, "max-length", 2, MAX_TOKENS, &o->max_length, err));
    TRY(args_u32(args, "max-new-tokens", 1, MAX_TOKENS, &o->max_new_tokens, err));
    o->tensor_parallel = 1;
    TRY(args_u32(args, "tensor-parallel", 1, DROVER_MAX_TEAM, &o->tensor_parallel, err));
    TRY(args_u32(args, "piece-rows", 1, MOST_PIECE_ROWS, &o->piece_rows, err));
    return local_check_options(args, err);
}

static bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

/* The input may be a glob or a folder. */
static drover_status spare_inputs(const config_dataset *input, const char *output, drover_error *err) {
    if (!file_exists(output))
        return DROVER_OK;
    dataset_files files = {0};
    drover_status status = dataset_find_files(input, &files, err);
    for (size_t i = 0; status == DROVER_OK && i < files.count; i++)
        if (is_same_file(files.items[i].path, output))
            status = error_input(err, "%s: the output would replace the input", output);
    dataset_files_free(&files);
    return status;
}

static drover_status predict(const cli_args *args, const char *output, uint32_t workers, job *j,
                             drover_error *err) {
    char state[PATH_MAX], count[TEXT_NUMBER_BYTES];
    drover_error ignored;
    TRY(path_format(state, err, "%s.drover", output));
    bool fresh = !file_exists(state);
    TRY(predictions_open(&j->output, output, err));
    TRY(path_join(state, j->output.folder, "state", err));
    drover_status status =
        j->local ? local_with_session(args, state, workers, drive, j, err) : drive_on_cluster(args, j, err);
    if (status != DROVER_OK && fresh && !j->started) /* There is nothing to resume. */
        file_remove_tree(j->output.folder, &ignored);
    TRY(status);
    TRY(predictions_finish(&j->output, err));
    log_info("%s row%s in %s", text_from_count(j->output.rows, count), j->output.rows == 1 ? " is" : "s are",
             output);
    return DROVER_OK;
}

static drover_status run(const cli_args *args, drover_error *err) {
    const char *output, *columns[CLI_MAX_GIVEN];
    predict_options options;
    TRY(read_options(args, columns, &options, err));
    TRY(args_require(args, "output", &output, err));
    TRY(spare_inputs(&options.input, output, err));
    job j = {.output = {.journal_fd = -1, .lines_fd = -1},
             .local = !args_has(args, "join"),
             .terminal = isatty(STDERR_FILENO)};
    drover_status status = predictor_open(&options, &j.predictor, err);
    if (status == DROVER_OK)
        status = predict(args, output, options.tensor_parallel, &j, err);
    predictions_close(&j.output);
    predictor_close(j.predictor);
    return status;
}

const cli_command cli_predict = {
    .name = "predict",
    .operands = "",
    .summary = "Label each row of a file, or reply to it",
    .details =
        "Writes a line of JSON a row, in order: a classifier's prediction and logits, or a decoder's greedy\n"
        "reply. Rows are read as the model was trained, unless an option says otherwise. The same command\n"
        "resumes after an interruption.",
    .example =
        "drover predict --adapter runs/banking77/adapters/intents --input tickets.csv --output intents.jsonl",
    .options =
        (const cli_option[]){
            {"model", "M", "A folder or a hub id; default: the adapter's base"},
            {"adapter", "DIR", "A PEFT folder to apply"},
            {"input", "FILE", "The rows: anything that a dataset's path may be"},
            {"output", "FILE", "Appears once it is whole; until then the work is in FILE.drover/"},
            {"text", "TEMPLATE", "A classifier's input, with {column} fields"},
            {"text-pair", "TEMPLATE", "The second text of a pair"},
            {"max-length", "N", "Cut a classifier's input to N tokens; default: as in training"},
            {"prompt", "TEMPLATE", "A decoder's prompt, with {column} fields"},
            {"chat", NULL, "Make the prompt a user's turn"},
            {"system", "TEMPLATE", "A system turn before it; implies --chat"},
            {"max-new-tokens", "N", "The longest reply; default: 64"},
            {"precision", "P", "fp32 (default), bf16, fp16, int16, int8 or int4"},
            {"format", "F", "The input's format, where its name and content do not tell"},
            {"encoding", "NAME", "Its encoding"},
            {"delimiter", "C", "The character between a table's cells"},
            {"column", "NAME", "Name the next column of a table without a header; repeatable"},
            {"split", "NAME", "The split of a hub data set or a folder"},
            {"piece-rows", "N", "Rows submitted at once; default: 16,384, or 2,048 for replies"},
            {"tensor-parallel", "N", "Let N workers hold the model between them"},
            {"join", "FILE", "Use this coordinator's cluster, not this machine"},
            OPTION_WORKERS,
            OPTION_THREADS,
            {0},
        },
    .run = run,
};
