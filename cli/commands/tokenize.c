#include <drover/tokenizer.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/commands/commands.h"
#include "client/hub/hub.h"
#include "common/file.h"
#include "common/json.h"
#include "common/log.h"

enum { MAX_LINE_BYTES = 64 << 20, MAX_TEMPLATE_BYTES = 1 << 20 };

typedef struct {
    drover_tokenizer *tokenizer;
    drover_chat_options chat;
    bool special_tokens, details;
    drover_tokens tokens;
    buffer line, messages, output;
} session;

/* With details, `*text` is the rendered conversation. Only then must its assistant's turns be found. */
static drover_status encode_chat(session *s, const json_t *row, char **text, size_t *length,
                                 drover_error *err) {
    const json_t *tools = json_object_get(row, "tools");
    bool has_tools = tools && !json_is_null(tools);
    buffer_resize(&s->messages, 0);
    json_write(&s->messages, json_object_get(row, "messages"), 0);
    buffer_append_byte(&s->messages, 0);
    size_t tools_at = s->messages.size;
    if (has_tools)
        json_write(&s->messages, tools, 0);
    TRY(buffer_status(&s->messages, err));
    drover_conversation chat = {.messages_json = s->messages.data,
                                .tools_json = has_tools ? s->messages.data + tools_at : NULL};
    TRY(drover_tokenizer_render_conversation(s->tokenizer, &chat, &s->chat, text, length, err));
    return s->details ? drover_tokenizer_encode_conversation(s->tokenizer, &chat, &s->chat, &s->tokens, err)
                      : drover_tokenizer_encode(s->tokenizer, *text, *length, false, &s->tokens, err);
}

/* With details, `*text` is what the ids decode to. */
static drover_status encode_text(session *s, const json_t *row, char **text, size_t *length,
                                 drover_error *err) {
    const json_t *first = json_object_get(row, "text"), *second = json_object_get(row, "text_pair");
    if (!json_is_string(first) || (second && !json_is_string(second)))
        return error_input(err, "expected {\"text\": \"...\"} or {\"messages\": [...]}");
    if (second && !s->special_tokens)
        return error_input(err, "a pair cannot be joined without special tokens");
    if (second)
        TRY(drover_tokenizer_encode_pair(s->tokenizer, json_string_value(first), json_string_length(first),
                                         json_string_value(second), json_string_length(second), 0, &s->tokens,
                                         err));
    else
        TRY(drover_tokenizer_encode(s->tokenizer, json_string_value(first), json_string_length(first),
                                    s->special_tokens, &s->tokens, err));
    return s->details ? drover_tokenizer_decode(s->tokenizer, s->tokens.ids, s->tokens.count, false, text,
                                                length, err)
                      : DROVER_OK;
}

/* Writes the ids, or else `flags`. By hand, because printf would take longer than the tokenizer. */
static void write_list(session *s, const char *opening, const uint8_t *flags) {
    buffer_append_text(&s->output, opening);
    for (size_t i = 0; i < s->tokens.count; i++) {
        char digits[16], *end = digits + sizeof digits, *start = end;
        for (int32_t value = flags ? flags[i] : s->tokens.ids[i]; value > 0 || start == end; value /= 10)
            *--start = (char)('0' + value % 10);
        *--start = ' ';
        *--start = ',';
        start += i == 0 ? 2 : 0;
        buffer_append(&s->output, start, (size_t)(end - start));
    }
    buffer_append_byte(&s->output, ']');
}

static drover_status answer(session *s, const json_t *row, drover_error *err) {
    const json_t *messages = json_object_get(row, "messages");
    char *text = NULL;
    size_t length = 0;
    drover_status status = json_is_array(messages) ? encode_chat(s, row, &text, &length, err)
                                                   : encode_text(s, row, &text, &length, err);
    buffer_resize(&s->output, 0);
    write_list(s, "{\"ids\": [", NULL);
    if (status == DROVER_OK && s->details) {
        write_list(s, ", \"type_ids\": [", s->tokens.type_ids);
        write_list(s, ", \"graded\": [", s->tokens.graded);
        buffer_append_text(&s->output, ", \"text\": ");
        json_write_string(&s->output, text, length);
    }
    buffer_append_text(&s->output, "}\n");
    free(text);
    TRY(status);
    TRY(buffer_status(&s->output, err));
    return fputs(s->output.data, stdout) < 0 ? error_errno(err, "cannot write to standard output")
                                             : DROVER_OK;
}

static drover_status answer_line(session *s, drover_error *err) {
    const char *line = s->line.data;
    size_t skip = strncmp(line, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    if (skip + strspn(line + skip, " \t\r\n") == s->line.size)
        return DROVER_OK;
    json_reader reader = json_reader_over_file(line, s->line.size);
    json_t *row = json_read_tree(&reader, json_next(&reader));
    drover_status status = json_finish(&reader) ? answer(s, row, err)
                           : reader.problem ? error_input(err, "not valid JSON in UTF-8: %s", reader.problem)
                                            : error_memory(err);
    json_reader_free(&reader);
    json_decref(row);
    return status;
}

/* Leaves the line empty at the end of the input. */
static drover_status read_line(buffer *line, drover_error *err) {
    buffer_resize(line, 0);
    for (int c = 0; c != '\n' && (c = getc_unlocked(stdin)) != EOF;) {
        if (line->size == MAX_LINE_BYTES)
            return error_input(err, "the line is longer than %d MiB", MAX_LINE_BYTES >> 20);
        if (line->size + 1 >= line->capacity && !buffer_reserve(line, 1))
            return error_memory(err);
        line->data[line->size++] = (char)c;
    }
    buffer_resize(line, line->size);
    return ferror(stdin) ? error_errno(err, "cannot read") : DROVER_OK;
}

static drover_status answer_all(session *s, drover_error *err) {
    for (size_t number = 1; !feof(stdin); number++)
        if (read_line(&s->line, err) != DROVER_OK || (s->line.size > 0 && answer_line(s, err) != DROVER_OK))
            return error_wrap(err, "<stdin>:%zu", number);
    uint64_t dropped = drover_tokenizer_dropped_bytes(s->tokenizer);
    if (dropped > 0)
        log_warning("the vocabulary has no token for %" PRIu64 " byte(s) of the text, which were left out",
                    dropped);
    return DROVER_OK;
}

static drover_status open_tokenizer(const cli_args *args, session *s, drover_error *err) {
    const char *model, *template = args_text(args, "chat-template");
    drover_files files = {0};
    TRY(args_require(args, "model", &model, err));
    TRY(hub_resolve_model(model, NULL, HUB_TOKENIZER, &files, err));
    drover_status status = drover_tokenizer_open(&files, &s->tokenizer, err);
    drover_files_free(&files);
    if (status != DROVER_OK || !template)
        return status;
    TRY(file_read(template, MAX_TEMPLATE_BYTES, &s->line, err));
    return drover_tokenizer_set_chat_template(s->tokenizer, buffer_text(&s->line), s->line.size, err);
}

static drover_status run_tokenize(const cli_args *args, drover_error *err) {
    session s = {
        .chat = {args_has(args, "generation-prompt"), args_text(args, "date"), args_text(args, "variables")},
        .special_tokens = !args_has(args, "no-special-tokens"),
        .details = args_has(args, "details"),
    };
    drover_status status = open_tokenizer(args, &s, err);
    if (status == DROVER_OK)
        status = answer_all(&s, err);
    drover_tokenizer_free(s.tokenizer);
    drover_tokens_free(&s.tokens);
    buffer_free(&s.line);
    buffer_free(&s.messages);
    buffer_free(&s.output);
    return status;
}

static const cli_option OPTIONS[] = {
    {"model", "M", "A model's folder or hub id"},
    {"no-special-tokens", NULL, "Add nothing round a text, such as a BOS or [CLS]"},
    {"generation-prompt", NULL, "End each conversation with the header of an assistant's turn"},
    {"chat-template", "FILE", "A Jinja template to use in place of the model's"},
    {"variables", "JSON", "More variables for the template, such as {\"enable_thinking\": false}"},
    {"date", "YYYY-MM-DD", "The day that the template sees (default " DROVER_CHAT_DEFAULT_DATE ")"},
    {"details", NULL, "Also write type_ids, graded, and text: the rendered chat, or the ids decoded"},
    {"json", NULL, "Changes nothing: the output is always JSON Lines"},
    {0},
};

const cli_command cli_tokenize = {
    .name = "tokenize",
    .operands = "",
    .summary = "Turn texts or conversations into token ids",
    .details =
        "Reads JSON Lines from standard input: each {\"text\": ...}, with an optional \"text_pair\", or\n"
        "{\"messages\": [...]}, with optional \"tools\". Writes {\"ids\": [...]} for each.",
    .example = "echo '{\"text\": \"Hello world\"}' | drover tokenize --model openai-community/gpt2",
    .options = OPTIONS,
    .run = run_tokenize,
};
