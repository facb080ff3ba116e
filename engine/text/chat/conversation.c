#include "engine/text/chat/conversation.h"

#include "common/text.h"
#include "engine/text/unicode.h"

/* Grading costs a few renderings for each assistant's turn. */
enum { MAX_MESSAGES = 4096 };

bool drover_tokenizer_has_chat_template(const drover_tokenizer *tokenizer) {
    return tokenizer->template_source != NULL;
}

const char *drover_tokenizer_chat_template(const drover_tokenizer *tokenizer, size_t *length) {
    if (length)
        *length = tokenizer->template_length;
    return tokenizer->template_source;
}

static drover_status compile(drover_tokenizer *t, const char *source, size_t length, drover_error *err) {
    jinja_template *template;
    if (jinja_compile(source, length, JINJA_FOR_CHATS, &template, err) != DROVER_OK)
        return error_wrap(err, "%s: chat template", t->label);
    jinja_free(t->template);
    t->template = template;
    return DROVER_OK;
}

drover_status drover_tokenizer_set_chat_template(drover_tokenizer *tokenizer, const char *source,
                                                 size_t length, drover_error *err) {
    /* Saved as chat_template.jinja, it would be read back without a BOM. */
    if (length >= 3 && memcmp(source, "\xEF\xBB\xBF", 3) == 0) {
        source += 3;
        length -= 3;
    }
    const char *copy = arena_copy(&tokenizer->memory, source, length);
    TRY(copy ? compile(tokenizer, source, length, err) : error_memory(err));
    tokenizer->template_source = copy;
    tokenizer->template_length = length;
    return DROVER_OK;
}

static drover_status need_template(drover_tokenizer *t, drover_error *err) {
    if (!t->template_source)
        return error_input(err, "%s has no chat template", t->label);
    return t->template ? DROVER_OK : compile(t, t->template_source, t->template_length, err);
}

bool drover_tokenizer_chat_template_reads(drover_tokenizer *tokenizer, const char *name) {
    drover_error ignored;
    return need_template(tokenizer, &ignored) == DROVER_OK && jinja_mentions(tokenizer->template, name);
}

static drover_status read_date(const char *date, struct tm *out, drover_error *err) {
    const char *end = strptime(date, "%Y-%m-%d", out);
    int day = out->tm_mday;
    if (!end || *end || timegm(out) == -1 || out->tm_mday != day)
        return error_input(err, "the date %s is not a day written as YYYY-MM-DD", date);
    return DROVER_OK;
}

static void set_variable(conversation *c, jinja_value name, jinja_value value) {
    c->variables.items[2 * c->variables.count] = name;
    c->variables.items[2 * c->variables.count++ + 1] = value;
}

static drover_status read_variables(conversation *c, const char *variables_json, const char *tools_json,
                                    drover_error *err) {
    const jinja_value none = {.kind = JINJA_NONE};
    jinja_value given = {.kind = JINJA_DICT}, tools = none;
    if (variables_json)
        TRY(jinja_parse_json("the chat template's variables", variables_json, strlen(variables_json),
                             JINJA_DICT, &c->memory, &given, err));
    if (tools_json)
        TRY(jinja_parse_json("the tools", tools_json, strlen(tools_json), JINJA_LIST, &c->memory, &tools,
                             err));
    size_t most = DROVER_TOKEN_ROLES + 5 + given.count;
    c->variables = (jinja_value){JINJA_DICT, .items = ARENA_NEW(&c->memory, jinja_value, 2 * most)};
    if (!c->variables.items)
        return error_memory(err);
    for (int role = 0; role < DROVER_TOKEN_ROLES; role++)
        if (c->tokenizer->role_tokens[role])
            set_variable(c, jinja_word(TOKENIZER_ROLE_KEYS[role]),
                         jinja_word(c->tokenizer->role_tokens[role]));
    set_variable(c, jinja_word("tools"), none);
    set_variable(c, jinja_word("documents"), none);
    for (size_t i = 0; i < given.count; i++)
        set_variable(c, given.items[2 * i], given.items[2 * i + 1]);
    if (tools_json)
        set_variable(c, jinja_word("tools"), tools);
    set_variable(c, jinja_word("add_generation_prompt"), none);
    set_variable(c, jinja_word("messages"), none);
    return DROVER_OK;
}

drover_status conversation_render(conversation *c, size_t count, bool add_generation_prompt, buffer *out,
                                  drover_error *err) {
    jinja_value *end = c->variables.items + 2 * c->variables.count;
    end[-3] = jinja_boolean(add_generation_prompt);
    end[-1] = (jinja_value){JINJA_LIST, count, .items = c->messages.items};
    buffer_resize(out, 0);
    buffer_reserve(out, 0); /* Even an empty text is followed by NUL. */
    if (jinja_render(c->tokenizer->template, c->variables, &c->today, out, err) != DROVER_OK)
        return error_wrap(err, "%s: chat template", c->tokenizer->label);
    return DROVER_OK;
}

static drover_status begin(conversation *c, const char *tools_json, const drover_chat_options *options,
                           drover_error *err) {
    drover_chat_options o = options ? *options : (drover_chat_options){0};
    TRY(need_template(c->tokenizer, err));
    TRY(read_date(o.date ? o.date : DROVER_CHAT_DEFAULT_DATE, &c->today, err));
    TRY(read_variables(c, o.variables_json, tools_json, err));
    return conversation_render(c, c->messages.count, o.add_generation_prompt, &c->text, err);
}

static drover_status check_count(size_t count, drover_error *err) {
    if (count == 0 || count > MAX_MESSAGES)
        return error_input(err, "a conversation must have from 1 to %d messages", MAX_MESSAGES);
    return DROVER_OK;
}

drover_status conversation_from_messages(conversation *c, const drover_message *messages, size_t count,
                                         const drover_chat_options *options, drover_error *err) {
    TRY(check_count(count, err));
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
    return begin(c, NULL, options, err);
}

/* As in transformers: a tag follows the content, and the space after it shows whether the template trims. */
static drover_status leave_open(conversation *c, drover_error *err) {
    static const char TAG[] = "CONTINUE_FINAL_MESSAGE_TAG ";
    jinja_value *content = jinja_dict_find(c->messages.items[c->messages.count - 1], jinja_word("content"));
    if (!content || content->kind != JINJA_STRING)
        return error_input(err, "the final message has no text to continue");
    jinja_value kept = *content;
    const char *tagged = arena_printf(&c->memory, "%.*s%s", (int)kept.count, kept.text, TAG);
    if (!tagged)
        return error_memory(err);
    *content = jinja_word(tagged);
    drover_status status = conversation_render(c, c->messages.count, false, &c->text, err);
    *content = kept;
    TRY(status);
    size_t end = c->text.size;
    while (end > 0 && strncmp(c->text.data + end - 1, TAG, strlen(TAG) - 1) != 0)
        end--;
    if (end-- == 0)
        return error_input(err, "%s: the chat template leaves out the final message", c->tokenizer->label);
    bool trims = !text_starts_with(c->text.data + end, TAG);
    buffer_resize(&c->text, trims ? unicode_skip_space_back(c->text.data, end, 0) : end);
    return DROVER_OK;
}

drover_status conversation_from_json(conversation *c, const drover_conversation *given,
                                     const drover_chat_options *options, drover_error *err) {
    TRY(jinja_parse_json("the messages", given->messages_json, strlen(given->messages_json), JINJA_LIST,
                         &c->memory, &c->messages, err));
    TRY(check_count(c->messages.count, err));
    for (size_t i = 0; i < c->messages.count; i++) {
        jinja_value message = c->messages.items[i];
        if (jinja_member(message, "role").kind != JINJA_STRING || message.count == 1)
            return error_input(err, "message %zu needs a \"role\", and a \"content\" or \"tool_calls\"",
                               i + 1);
    }
    TRY(begin(c, given->tools_json, options, err));
    return given->continue_final_message ? leave_open(c, err) : DROVER_OK;
}

void conversation_free(conversation *c) {
    arena_free(&c->memory);
    buffer_free(&c->text);
}

static drover_status give_text(conversation *c, drover_status status, char **text, size_t *length,
                               drover_error *err) {
    if (length)
        *length = c->text.size;
    *text = status == DROVER_OK ? buffer_take(&c->text) : NULL;
    conversation_free(c);
    return status == DROVER_OK && !*text ? error_memory(err) : status;
}

drover_status drover_tokenizer_render_chat(drover_tokenizer *tokenizer, const drover_message *messages,
                                           size_t count, const drover_chat_options *options, char **text,
                                           size_t *length, drover_error *err) {
    conversation c = {.tokenizer = tokenizer};
    return give_text(&c, conversation_from_messages(&c, messages, count, options, err), text, length, err);
}

drover_status drover_tokenizer_render_conversation(drover_tokenizer *tokenizer,
                                                   const drover_conversation *chat,
                                                   const drover_chat_options *options, char **text,
                                                   size_t *length, drover_error *err) {
    conversation c = {.tokenizer = tokenizer};
    return give_text(&c, conversation_from_json(&c, chat, options, err), text, length, err);
}
