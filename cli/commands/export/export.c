#include <drover/export.h>
#include <string.h>

#include "cli/commands/adapter/merge.h"
#include "cli/commands/commands.h"
#include "cli/commands/export/modelfile.h"
#include "cli/interrupt.h"
#include "cli/output/output.h"
#include "client/hub/hub.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"

typedef struct {
    const char *name, *output;
    char modelfile_path[PATH_MAX], folder[PATH_MAX];
    char scratch[PATH_MAX]; /* Holds the merged model, beside the output: TMPDIR may be in memory. */
    adapter_input input;
    drover_files merged;
    model_usage usage; /* Its tokenizer is owned. */
    drover_gguf_options options;
    drover_gguf_report report;
    buffer modelfile;
    arena memory;
} session;

static drover_status read_options(const cli_args *args, session *s, drover_error *err) {
    const char *format = args_text(args, "format"), *type = args_text(args, "dtype");
    s->name = args->operands[0];
    if (format && strcmp(format, "gguf") != 0)
        return error_input(
            err, "--format must be gguf, not \"%s\"; `drover adapter merge` writes a transformers folder",
            format);
    if (type && drover_gguf_type_parse(type, &s->options.type, err) != DROVER_OK)
        return error_wrap(err, "--dtype");
    TRY(args_require(args, "output", &s->output, err));
    /* The name becomes a line of the Modelfile. */
    if (!path_stays_inside(path_name(s->output)) || file_is_folder(s->output))
        return error_input(err, "--output must name a file, such as model.gguf");
    size_t stem = strlen(s->output) - (text_ends_with(s->output, ".gguf") ? strlen(".gguf") : 0);
    TRY(path_format(s->modelfile_path, err, "%.*s.Modelfile", (int)stem, s->output));
    const char *taken = file_exists(s->output)           ? s->output
                        : file_exists(s->modelfile_path) ? s->modelfile_path
                                                         : NULL;
    if (taken && !args_has(args, "force"))
        return error_input(err, "%s exists; --force replaces it", taken);
    return path_parent(s->folder, s->output, err);
}

/* The stage's come first, then the base's own; each once. */
static drover_status gather_stop_tokens(session *s, drover_error *err) {
    const drover_model_info *info = s->input.info;
    size_t own = s->usage.stop_token_count, count = 0;
    int32_t *tokens = ARENA_NEW(&s->memory, int32_t, own + info->stop_token_count);
    for (size_t i = 0; tokens && i < own + info->stop_token_count; i++) {
        size_t first = 0;
        tokens[count] = i < own ? s->usage.stop_tokens[i] : info->stop_tokens[i - own];
        while (tokens[first] != tokens[count])
            first++;
        count += first == count;
    }
    s->options.stop_tokens = s->usage.stop_tokens = tokens;
    s->options.stop_token_count = s->usage.stop_token_count = count;
    return arena_status(&s->memory, err);
}

static drover_status open_input(const cli_args *args, session *s, drover_error *err) {
    const char *base = args_text(args, "model");
    bool is_adapter;
    TRY(hub_is_adapter(s->name, NULL, &is_adapter, err));
    if (base && !is_adapter)
        return error_input(err, "--model names an adapter's base, and %s is no adapter", s->name);
    TRY(adapter_input_open(is_adapter ? base : s->name, is_adapter ? s->name : NULL, &s->input, err));
    if (is_adapter && drover_adapter_label_count(s->input.adapter))
        return error_input(err, "%s: it is a classifier, and only language models are exported", s->name);
    TRY(drover_tokenizer_open(&s->input.side_files, &s->usage.tokenizer, err));
    TRY(usage_read(&s->input.side_files, &s->memory, &s->usage, err));
    s->options.chat_variables_json = s->usage.chat_variables_json;
    return gather_stop_tokens(s, err);
}

static drover_status merge(session *s, drover_error *err) {
    drover_merge_report merged;
    TRY(file_make_temporary_folder(s->folder, s->scratch, err));
    TRY(adapter_merge_into(&s->input, DROVER_DTYPE_FP32, s->scratch, &merged, err));
    TRY(drover_files_from_folder(s->scratch, &s->merged, err));
    return drover_files_set_label(&s->merged, s->name, err);
}

static void warn(void *unused, const char *text) {
    (void)unused;
    log_warning("%s", text);
}

static drover_status print_report(const cli_args *args, const session *s, drover_error *err) {
    const drover_gguf_report *r = &s->report;
    const char *type = drover_gguf_type_name(s->options.type);
    if (args_has(args, "json"))
        return output_json(json_pack("{so so ss ss sI sI sI}", "output", json_from_text(s->output),
                                     "modelfile", json_from_text(s->modelfile_path), "architecture",
                                     r->architecture, "dtype", type, "context_length",
                                     (json_int_t)r->context_length, "tensors", (json_int_t)r->tensors,
                                     "bytes", (json_int_t)r->bytes),
                           err);
    output_printf("Wrote %s (%s, %s, %.1f MiB) and %s.\n", s->output, r->architecture, type,
                  (double)r->bytes / (1 << 20), s->modelfile_path);
    if (s->usage.prompt &&
        !(s->usage.prompt[0] == '{' && strchr(s->usage.prompt, '}') == strchr(s->usage.prompt, 0) - 1))
        output_printf("Give llama.cpp its prompts as it was trained on them: \"%s\".\n", s->usage.prompt);
    if (s->usage.chat && s->usage.system)
        output_printf("Give llama.cpp its system turn: \"%s\".\n", s->usage.system);
    return DROVER_OK;
}

static drover_status write_files(const cli_args *args, session *s, drover_error *err) {
    TRY(read_options(args, s, err));
    TRY(open_input(args, s, err));
    /* Whatever would be refused is refused before the merge. */
    TRY(drover_export_gguf(&s->input.base, s->usage.tokenizer, &s->options, NULL, &s->report, err));
    TRY(modelfile_compose(&s->usage, path_name(s->output), &s->modelfile, err));
    interrupt_catch();
    s->options.warn = warn;
    s->options.check = interrupt_check;
    TRY(file_make_folders(s->folder, err));
    if (s->input.adapter)
        TRY(merge(s, err));
    TRY(drover_export_gguf(s->input.adapter ? &s->merged : &s->input.base, s->usage.tokenizer, &s->options,
                           s->output, &s->report, err));
    TRY(file_write(s->modelfile_path, s->modelfile.data, s->modelfile.size, 0666, err));
    return print_report(args, s, err);
}

static drover_status run(const cli_args *args, drover_error *err) {
    session s = {0};
    drover_status status = write_files(args, &s, err);
    drover_error removal;
    if (s.scratch[0] && file_remove_tree(s.scratch, &removal) != DROVER_OK)
        log_warning("%s", removal.message);
    drover_tokenizer_free(s.usage.tokenizer);
    adapter_input_free(&s.input);
    drover_files_free(&s.merged);
    buffer_free(&s.modelfile);
    arena_free(&s.memory);
    return status;
}

const cli_command cli_export = {
    .name = "export",
    .operands = "DIR",
    .summary = "Write a decoder as one GGUF file, for llama.cpp and Ollama",
    .details = "DIR is an adapter, which is folded into its base, or a whole model: a folder or a hub id. "
               "The file has\n"
               "the tokenizer, the trained chat template and the stop tokens. NAME.Modelfile is written "
               "beside NAME.gguf.",
    .example = "drover export runs/reasoning/adapters/basic_cot --format gguf --dtype q8_0 --output cot.gguf",
    .options =
        (const cli_option[]){
            {"output", "FILE", "The file to write"},
            {"format", "F", "gguf (default)"},
            {"dtype", "T", "f32 (default), f16, bf16 or q8_0"},
            {"model", "M", "An adapter's base, as a folder or a hub id; default: the one that it names"},
            {"force", NULL, "Replace the two files if they exist"},
            {"json", NULL, "Print what was written as JSON"},
            {0},
        },
    .run = run,
};
