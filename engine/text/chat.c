/* Renders conversations, and finds what the assistant wrote in the result.
 *
 * A template may trim or rewrite a turn, and the same words may stand in another turn, so searching for the
 * content would mislead. Instead the conversation is rendered again with a marker in place of that turn's
 * content: the stretch in which the two texts differ is the turn.
 */
#include <stdio.h>
#include <stdlib.h>

#include "common/json.h"
#include "common/text.h"
#include "engine/text/jinja/jinja.h"
#include "engine/text/tokenizer.h"
#include "engine/text/unicode.h"

/* Each assistant's turn costs a rendering of the whole. */
enum { MAX_MESSAGES = 4096 };

typedef struct {
    drover_tokenizer *tokenizer;
    arena memory;
    json_t *given; /* The caller's variables. */
    jinja_value variables, messages;
    struct tm today;
    buffer text, marked_text, graded;
} conversation;

bool drover_tokenizer_has_chat_template(const drover_tokenizer *tokenizer) {
    return tokenizer->template || tokenizer->template_source;
}

drover_status drover_tokenizer_set_chat_template(drover_tokenizer *tokenizer, const char *source,
                                                 size_t length, drover_error *err) {
    jinja_template *template;
    if (jinja_compile(source, length, &template, err) != DROVER_OK)
        return error_wrap(err, "%s: chat template", tokenizer->label);
    jinja_free(tokenizer->template);
    tokenizer->template = template;
    return DROVER_OK;
}

static drover_status read_date(const char *date, struct tm *out, drover_error *err) {
    const char *end = strptime(date, "%Y-%m-%d", out);
    int day = out->tm_mday;
    if (!end || *end || timegm(out) == -1 || out->tm_mday != day)
        return error_input(err, "the date %s is not a day written as YYYY-MM-DD", date);
    return DROVER_OK;
}

static drover_status read_messages(conversation *c, const drover_message *messages, size_t count,
                                   drover_error *err) {
    if (count == 0 || count > MAX_MESSAGES)
        return error_input(err, "a conversation must have from 1 to %d messages", MAX_MESSAGES);
    jinja_value *items = ARENA_NEW(&c->memory, jinja_value, 5 * count);
    if (!items)
        return error_memory(err);
    c->messages = (jinja_value){JINJA_LIST, count, .items = items};
    for (size_t i = 0; i < count; i++) {
        const drover_message *message = &messages[i];
        jinja_value *fields = items + count + 4 * i;
        fields[0] = jinja_word("role");
        fields[1] = jinja_word(message->role);
        fields[2] = jinja_word("content");
        fields[3] = message->content_length ? jinja_string(message->content, message->content_length)
                                            : jinja_word(message->content);
        if (text_utf8_prefix(fields[1].text, fields[1].count) < fields[1].count ||
            text_utf8_prefix(fields[3].text, fields[3].count) < fields[3].count)
            return error_input(err, "message %zu is not valid UTF-8", i + 1);
        items[i] = (jinja_value){JINJA_DICT, 2, .items = fields};
    }
    return DROVER_OK;
}

static void set_variable(conversation *c, jinja_value name, jinja_value value) {
    c->variables.items[2 * c->variables.count] = name;
    c->variables.items[2 * c->variables.count++ + 1] = value;
}

static drover_status read_variables(conversation *c, const drover_chat_options *options, drover_error *err) {
    jinja_value given = {.kind = JINJA_DICT};
    if (options->variables_json) {
        const char *what = "the chat template's variables";
        TRY(json_parse(what, options->variables_json, strlen(options->variables_json), &c->given, err));
        if (!json_is_object(c->given))
            return error_input(err, "%s must be a JSON object", what);
        if (jinja_from_json(c->given, &c->memory, &given, err) != DROVER_OK)
            return error_wrap(err, "%s", what);
    }
    size_t most = DROVER_TOKEN_ROLES + 4 + given.count;
    c->variables = (jinja_value){JINJA_DICT, .items = ARENA_NEW(&c->memory, jinja_value, 2 * most)};
    if (!c->variables.items)
        return error_memory(err);
    for (int role = 0; role < DROVER_TOKEN_ROLES; role++)
        if (c->tokenizer->role_tokens[role])
            set_variable(c, jinja_word(TOKENIZER_ROLE_KEYS[role]),
                         jinja_word(c->tokenizer->role_tokens[role]));
    set_variable(c, jinja_word("tools"), (jinja_value){.kind = JINJA_NONE});
    set_variable(c, jinja_word("documents"), (jinja_value){.kind = JINJA_NONE});
    for (size_t i = 0; i < given.count; i++)
        set_variable(c, given.items[2 * i], given.items[2 * i + 1]);
    set_variable(c, jinja_word("add_generation_prompt"), jinja_boolean(options->add_generation_prompt));
    set_variable(c, jinja_word("messages"), c->messages);
    return DROVER_OK;
}

static drover_status render(const conversation *c, buffer *out, drover_error *err) {
    buffer_resize(out, 0);
    if (jinja_render(c->tokenizer->template, c->variables, &c->today, out, err) != DROVER_OK)
        return error_wrap(err, "%s: chat template", c->tokenizer->label);
    return DROVER_OK;
}

/* Leaves the rendered text in `c->text`. */
static drover_status conversation_begin(conversation *c, const drover_message *messages, size_t count,
                                        const drover_chat_options *options, drover_error *err) {
    static const drover_chat_options DEFAULTS = {0};
    options = options ? options : &DEFAULTS;
    drover_tokenizer *t = c->tokenizer;
    if (!drover_tokenizer_has_chat_template(t))
        return error_input(err, "%s has no chat template", t->label);
    if (!t->template)
        TRY(drover_tokenizer_set_chat_template(t, t->template_source, t->template_length, err));
    TRY(read_date(options->date ? options->date : DROVER_CHAT_DEFAULT_DATE, &c->today, err));
    TRY(read_messages(c, messages, count, err));
    TRY(read_variables(c, options, err));
    return render(c, &c->text, err);
}

static void conversation_free(conversation *c) {
    arena_free(&c->memory);
    json_decref(c->given);
    buffer_free(&c->text);
    buffer_free(&c->marked_text);
    buffer_free(&c->graded);
}

drover_status drover_tokenizer_render_chat(drover_tokenizer *tokenizer, const drover_message *messages,
                                           size_t count, const drover_chat_options *options, char **text,
                                           size_t *length, drover_error *err) {
    conversation c = {.tokenizer = tokenizer};
    drover_status status = conversation_begin(&c, messages, count, options, err);
    if (length)
        *length = c.text.size;
    *text = status == DROVER_OK ? buffer_take(&c.text) : NULL;
    conversation_free(&c);
    return status == DROVER_OK && !*text ? error_memory(err) : status;
}

/* Moves past what ends a turn: an added token, after any whitespace; failing that, the whitespace alone, less
 * a last space that the next word will take. */
static size_t end_of_turn(const conversation *c, size_t end) {
    const char *text = buffer_text(&c->text);
    size_t after_space = unicode_skip_space(text, end, c->text.size);
    for (int set = 0; set < 2; set++) {
        const added_token *token = added_tokens_match(&c->tokenizer->added.sets[set], text + after_space,
                                                      c->text.size - after_space);
        if (token)
            return after_space + token->length;
    }
    return after_space - (after_space > end && after_space < c->text.size && text[after_space - 1] == ' ');
}

static drover_status grade_turn(conversation *c, size_t index, const char *marker, drover_error *err) {
    jinja_value *content = &c->messages.items[index].items[3], kept = *content;
    *content = jinja_word(marker);
    drover_status status = render(c, &c->marked_text, err);
    *content = kept;
    TRY(status);
    const char *text = buffer_text(&c->text), *marked = buffer_text(&c->marked_text);
    const char *found = memmem(marked, c->marked_text.size, marker, strlen(marker));
    if (!found)
        return error_input(err, "%s: the chat template leaves out or rewrites message %zu, an assistant's",
                           c->tokenizer->label, index + 1);
    size_t before = (size_t)(found - marked), after = c->marked_text.size - before - strlen(marker);
    if (memmem(found + strlen(marker), after, marker, strlen(marker)))
        return error_input(err, "%s: the chat template repeats message %zu, an assistant's",
                           c->tokenizer->label, index + 1);
    size_t start = 0, end = c->text.size;
    while (start < before && start < end && text[start] == marked[start])
        start++;
    for (size_t i = 1; i <= after && end > start && text[end - 1] == marked[c->marked_text.size - i]; i++)
        end--;
    while ((text[end] & 0xC0) == 0x80)
        end++;
    memset(c->graded.data + start, 1, end_of_turn(c, end) - start);
    return DROVER_OK;
}

static drover_status grade(conversation *c, drover_error *err) {
    if (!buffer_push(&c->graded, c->text.size))
        return error_memory(err);
    /* Digits survive a change of case. The hash makes it unlikely that the text has the marker already. */
    char marker[32];
    snprintf(marker, sizeof marker, "7391%010u5208", vocabulary_hash(buffer_text(&c->text), c->text.size));
    for (size_t i = 0; i < c->messages.count; i++)
        if (jinja_is_word(c->messages.items[i].items[1], "assistant"))
            TRY(grade_turn(c, i, marker, err));
    return DROVER_OK;
}

drover_status drover_tokenizer_encode_chat(drover_tokenizer *tokenizer, const drover_message *messages,
                                           size_t count, const drover_chat_options *options,
                                           drover_tokens *out, drover_error *err) {
    conversation c = {.tokenizer = tokenizer};
    drover_status status = conversation_begin(&c, messages, count, options, err);
    if (status == DROVER_OK)
        status = grade(&c, err);
    if (status == DROVER_OK)
        status = tokenizer_encode_graded(
            tokenizer, (text_piece){buffer_text(&c.text), BUFFER_ITEMS(&c.graded, uint8_t), c.text.size}, out,
            err);
    conversation_free(&c);
    return status;
}
