#include <drover/eval.h>
#include <drover/tokenizer.h>

#include "cli/commands/adapter/input.h"
#include "cli/commands/commands.h"
#include "cli/output/output.h"
#include "client/prepare/base_name.h"
#include "common/log.h"
#include "common/text.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_NEW_TOKENS = 64, MOST_NEW_TOKENS = 1 << 20 };

typedef struct {
    drover_files files;
    drover_context *context;
    drover_model *model;
    drover_tokenizer *tokenizer;
    drover_tokens prompt;
    int32_t *reply;
    size_t reply_length;
    size_t printed_bytes;
} session;

static drover_status read_options(const cli_args *args, drover_generate_options *options, drover_error *err) {
    *options = (drover_generate_options){.max_new_tokens = DEFAULT_NEW_TOKENS};
    TRY(args_u32(args, "max-new-tokens", 1, MOST_NEW_TOKENS, &options->max_new_tokens, err));
    TRY(args_u32(args, "top-k", 1, UINT32_MAX, &options->top_k, err));
    TRY(args_double(args, "top-p", 1e-9, 1, &options->top_p, err));
    if (options->top_k > 0 || options->top_p > 0)
        options->temperature = 1;
    TRY(args_double(args, "temperature", 0, 1000, &options->temperature, err));
    return args_u64(args, "seed", 0, UINT64_MAX, &options->seed, err);
}

static drover_status encode_prompt(const cli_args *args, const char *text, session *s, drover_error *err) {
    const char *system = args_text(args, "system");
    if (args_has(args, "chat") || system) {
        drover_message turns[] = {{"system", system, 0}, {"user", text, 0}};
        size_t first = system ? 0 : 1;
        TRY(drover_tokenizer_encode_chat(s->tokenizer, turns + first, ARRAY_COUNT(turns) - first,
                                         &(drover_chat_options){.add_generation_prompt = true}, &s->prompt,
                                         err));
    } else {
        TRY(drover_tokenizer_encode(s->tokenizer, text, strlen(text), true, &s->prompt, err));
    }
    if (drover_tokenizer_dropped_bytes(s->tokenizer) > 0)
        log_warning("the prompt has bytes that the model's vocabulary lacks; they are left out");
    return s->prompt.count > 0 ? DROVER_OK : error_input(err, "the prompt has no tokens");
}

static drover_status attach_adapter(const char *name, const char *base_name, drover_model *model,
                                    drover_error *err) {
    drover_adapter *adapter;
    TRY(adapter_input_load(name, drover_model_get_info(model), &adapter, err));
    base_name_check(adapter, name, base_name);
    const drover_adapter *frozen = adapter;
    drover_status status = drover_model_attach(model, &frozen, 1, NULL, err);
    drover_adapter_free(adapter);
    return status == DROVER_OK ? status : error_wrap(err, "%s", name);
}

static drover_status open_session(const cli_args *args, session *s, drover_error *err) {
    const char *prompt, *model = args_text(args, "model"), *adapter = args_text(args, "adapter");
    drover_context_options machine = {0};
    drover_precision precision = DROVER_PRECISION_FP32;
    if (!adapter)
        TRY(args_require(args, "model", &model, err));
    TRY(args_require(args, "prompt", &prompt, err));
    TRY(args_u32(args, "threads", 1, DROVER_MAX_THREADS, &machine.threads, err));
    if (args_has(args, "precision"))
        TRY(drover_precision_parse(args_text(args, "precision"), &precision, err));
    if (args_has(args, "backend"))
        TRY(drover_backend_parse(args_text(args, "backend"), &machine.backend, err));

    TRY(adapter_input_base(model, adapter, &s->files, err));
    TRY(drover_context_create(&machine, &s->context, err));
    TRY(drover_model_open(s->context, &s->files, precision, &s->model, err));
    if (adapter)
        TRY(attach_adapter(adapter, model, s->model, err));
    TRY(drover_tokenizer_open(&s->files, &s->tokenizer, err));
    return encode_prompt(args, prompt, s, err);
}

/* Prints what the reply has gained. A character may span tokens, so until the reply is `complete`, a
 * replacement character at its end is held back. */
static drover_status print_new_text(session *s, bool complete, drover_error *err) {
    static const char replacement[] = "\xef\xbf\xbd";
    char *text;
    size_t length;
    TRY(drover_tokenizer_decode(s->tokenizer, s->reply, s->reply_length, true, &text, &length, err));
    if (!complete && text_ends_with(text, replacement))
        length -= strlen(replacement);
    if (length > s->printed_bytes) {
        output_printf("%.*s", (int)(length - s->printed_bytes), text + s->printed_bytes);
        s->printed_bytes = length;
    }
    if (complete)
        output_printf("\n");
    fflush(stdout);
    free(text);
    return DROVER_OK;
}

/* A failure to decode comes again, and is reported, when the whole reply is printed. */
static bool stream_token(void *user, size_t row, int32_t token) {
    session *s = user;
    drover_error ignored;
    (void)row;
    s->reply[s->reply_length++] = token;
    return print_new_text(s, false, &ignored) == DROVER_OK && !ferror(stdout);
}

static drover_status print_json(const session *s, drover_error *err) {
    char *text;
    size_t length;
    TRY(drover_tokenizer_decode(s->tokenizer, s->reply, s->reply_length, true, &text, &length, err));
    json_t *ids = json_array();
    json_t *result = json_pack("{s:o, s:s%}", "ids", ids, "text", text, length);
    free(text);
    for (size_t i = 0; result && i < s->reply_length; i++) {
        if (json_array_append_new(ids, json_integer(s->reply[i])) != 0) {
            json_decref(result);
            result = NULL;
        }
    }
    return output_json(result, err);
}

static drover_status generate(const cli_args *args, session *s, drover_error *err) {
    drover_generate_options options;
    TRY(read_options(args, &options, err));
    TRY(open_session(args, s, err));
    s->reply = calloc(options.max_new_tokens, sizeof *s->reply);
    if (!s->reply)
        return error_memory(err);
    bool as_json = args_has(args, "json");
    int32_t end_of_text = drover_tokenizer_special_id(s->tokenizer, DROVER_TOKEN_EOS);
    options.stop_tokens = &end_of_text;
    options.stop_token_count = 1;
    options.on_token = as_json ? NULL : stream_token;
    options.user = s;

    drover_example prompt = {.tokens = s->prompt.ids, .length = (uint32_t)s->prompt.count};
    drover_reply reply;
    TRY(drover_generate(s->model, &prompt, 1, &options, s->reply, &reply, err));
    if (reply.end == DROVER_REPLY_NOT_FINITE)
        return error_set(err, DROVER_ERROR_FAILED,
                         "the model's logits are not finite at token %u of the reply", reply.length + 1);
    s->reply_length = reply.length;
    TRY(as_json ? print_json(s, err) : print_new_text(s, true, err));
    if (reply.end == DROVER_REPLY_LENGTH && reply.length < options.max_new_tokens)
        log_warning("the reply ends at the last of the model's %u positions", prompt.length + reply.length);
    return DROVER_OK;
}

static drover_status run(const cli_args *args, drover_error *err) {
    session s = {0};
    drover_status status = generate(args, &s, err);
    free(s.reply);
    drover_tokens_free(&s.prompt);
    drover_tokenizer_free(s.tokenizer);
    drover_model_close(s.model);
    drover_context_free(s.context);
    drover_files_free(&s.files);
    return status;
}

const cli_command cli_generate = {
    .name = "generate",
    .operands = "",
    .summary = "Continue a prompt, or reply to it",
    .details = "Greedy, unless --temperature, --top-k or --top-p is given.",
    .example = "drover generate --model HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt 'What is LoRA?'",
    .options =
        (const cli_option[]){
            {"model", "M", "A folder or a hub id; default: the adapter's base"},
            {"adapter", "DIR", "A PEFT folder to apply"},
            {"prompt", "TEXT", "The text to continue"},
            {"chat", NULL, "Make the prompt a user's turn in the model's chat template"},
            {"system", "TEXT", "A system turn before it; implies --chat"},
            {"max-new-tokens", "N", "The longest reply; default: 64"},
            {"precision", "P", "fp32 (default), bf16, fp16 or int8"},
            {"backend", "B", "native (default) or blas"},
            {"threads", "N", "Default: every core"},
            {"temperature", "T", "Sample at this temperature; 0 is greedy"},
            {"top-k", "K", "Sample from the K likeliest tokens"},
            {"top-p", "P", "Sample from the likeliest tokens that add up to P"},
            {"seed", "N", "Decides the samples; default: 0"},
            {"json", NULL, "Print the reply's ids and text as JSON"},
            {0},
        },
    .run = run,
};
