#include <drover/eval.h>
#include <drover/tokenizer.h>

#include "cli/commands/adapter/input.h"
#include "cli/commands/commands.h"
#include "cli/commands/generate_prompt.h"
#include "cli/output/output.h"
#include "common/log.h"
#include "common/text.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_NEW_TOKENS = 64, MOST_NEW_TOKENS = 1 << 20 };

typedef struct {
    adapter_input input;
    model_usage usage; /* Its tokenizer is owned. */
    arena memory;
    drover_context *context;
    drover_model *model;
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

static drover_status open_session(const cli_args *args, session *s, drover_error *err) {
    const char *prompt, *model = args_text(args, "model"), *adapter = args_text(args, "adapter");
    drover_context_options machine = {0};
    drover_precision precision = DROVER_PRECISION_FP32;
    if (!adapter)
        TRY(args_require(args, "model", &model, err));
    if (!args_has(args, "field"))
        TRY(args_require(args, "prompt", &prompt, err));
    TRY(args_u32(args, "threads", 1, DROVER_MAX_THREADS, &machine.threads, err));
    if (args_has(args, "precision"))
        TRY(drover_precision_parse(args_text(args, "precision"), &precision, err));
    if (args_has(args, "backend"))
        TRY(drover_backend_parse(args_text(args, "backend"), &machine.backend, err));

    TRY(adapter_input_open(model, adapter, &s->input, err));
    TRY(drover_tokenizer_open(&s->input.side_files, &s->usage.tokenizer, err));
    TRY(usage_read(&s->input.side_files, &s->memory, &s->usage, err));
    TRY(generate_encode_prompt(args, &s->usage, &s->prompt, err));
    TRY(drover_context_create(&machine, &s->context, err));
    TRY(drover_model_open(s->context, &s->input.base, precision, &s->model, err));
    const drover_adapter *frozen = s->input.adapter;
    if (frozen && drover_model_attach(s->model, &frozen, 1, NULL, err) != DROVER_OK)
        return error_wrap(err, "%s", adapter);
    drover_adapter_free(s->input.adapter);
    s->input.adapter = NULL;
    return DROVER_OK;
}

static bool is_among(int32_t token, const int32_t *tokens, size_t count) {
    while (count && tokens[count - 1] != token)
        count--;
    return count > 0;
}

/* A stop token is no part of the text, even where it is an ordinary word. */
static drover_status decode_reply(const session *s, char **text, size_t *length, drover_error *err) {
    const drover_model_info *info = s->input.info;
    int32_t last = s->reply_length ? s->reply[s->reply_length - 1] : -1;
    bool stopped = is_among(last, s->usage.stop_tokens, s->usage.stop_token_count) ||
                   is_among(last, info->stop_tokens, info->stop_token_count);
    return drover_tokenizer_decode(s->usage.tokenizer, s->reply, s->reply_length - stopped, true, text,
                                   length, err);
}

/* Prints what the reply has gained. A character may span tokens, so until the reply is `complete`, a
 * replacement character at its end is held back. */
static drover_status print_new_text(session *s, bool complete, drover_error *err) {
    static const char replacement[] = "\xef\xbf\xbd";
    char *text;
    size_t length;
    TRY(decode_reply(s, &text, &length, err));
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
    /* A run of byte tokens, such as <0xE7>, is decoded as one, so its text is known only once it ends. */
    const char *spelling = drover_tokenizer_token(s->usage.tokenizer, token);
    if (spelling && text_starts_with(spelling, "<0x"))
        return true;
    return print_new_text(s, false, &ignored) == DROVER_OK && !ferror(stdout);
}

static drover_status print_json(const session *s, drover_error *err) {
    char *text;
    size_t length;
    TRY(decode_reply(s, &text, &length, err));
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
    options.stop_tokens = s->usage.stop_tokens;
    options.stop_token_count = s->usage.stop_token_count;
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
    drover_tokenizer_free(s.usage.tokenizer);
    drover_model_close(s.model);
    drover_context_free(s.context);
    adapter_input_free(&s.input);
    arena_free(&s.memory);
    return status;
}

const cli_command cli_generate = {
    .name = "generate",
    .operands = "",
    .summary = "Continue a prompt, or reply to it",
    .details = "Greedy, unless --temperature, --top-k or --top-p is given. An adapter is used as it was "
               "trained: with\n"
               "its tokenizer, its prompt and chat templates, and its stop token.",
    .example = "drover generate --model HuggingFaceTB/SmolLM2-135M-Instruct --chat --prompt 'What is LoRA?'",
    .options =
        (const cli_option[]){
            {"model", "M", "A folder or a hub id; default: the adapter's base"},
            {"adapter", "DIR", "A PEFT folder to apply"},
            {"prompt", "TEXT", "The text to continue"},
            {"field", "NAME=TEXT",
             "Fill a field of the prompt template that it was trained with; repeatable"},
            {"raw", NULL, "Put the prompt in no template that training used"},
            {"chat", NULL, "Make the prompt a user's turn in the model's chat template"},
            {"system", "TEXT", "A system turn before it; implies --chat"},
            {"max-new-tokens", "N", "The longest reply; default: 64"},
            {"precision", "P", "fp32 (default), bf16, fp16, int16, int8 or int4"},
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
