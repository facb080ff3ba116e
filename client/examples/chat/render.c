/* Hands a conversation to the chat template, and finds out which of its keys the template uses. */
#include <stdlib.h>
#include <string.h>

#include "client/examples/chat/chat.h"
#include "client/examples/chat/values.h"
#include "common/json.h"

enum { KEY_NEW, KEY_UNUSED, KEY_USED };

void chat_begin_row(chat_reader *c) {
    c->turns.size = c->extras.size = 0;
}

void chat_reader_free(chat_reader *c) {
    buffer *buffers[] = {&c->turns,          &c->extras, &c->messages_json, &c->tools_json,
                         &c->variables_json, &c->graded, &c->key_states};
    for (size_t i = 0; i < ARRAY_COUNT(buffers); i++)
        buffer_free(buffers[i]);
    text_table_free(&c->keys);
}

static void replace_text(buffer *out, const data_value *value) {
    out->size = 0;
    if (value)
        data_append(out, value);
}

/* ---- Tools and variables ---- */

/* `tools` pass as they are. OpenAI's older `functions` get the wrapping of its newer form. */
static drover_status read_tools(chat_reader *c, const data_value *row) {
    const data_value *column = c->dataset->tools ? data_lookup(row, c->dataset->tools)
                                                 : value_take(row, NAMES("tools", "functions"));
    c->tools_json.size = 0;
    c->found_tools |= column != NULL;
    TRY(value_parse(c->memory, &column, c->err));
    if (value_is_empty(column) || strcmp(column->text, "null") == 0)
        return DROVER_OK;
    const char *name = column->name ? column->name : "tools";
    bool wrap = data_same_name(name, "functions"), list = column->kind == DATA_LIST;
    for (const data_value *item = list ? column->first : column; item; item = list ? item->next : NULL) {
        const data_value *tool = item;
        TRY(value_parse(c->memory, &tool, c->err));
        if (tool->kind != DATA_OBJECT)
            return error_input(c->err, "'%.100s' must be a list of JSON objects, or the JSON text of one",
                               name);
        if (!(tool = value_without_padding(c->memory, tool)))
            return error_memory(c->err);
        bool bare = wrap && !data_member(tool, "function");
        buffer_printf(&c->tools_json, "%s%s", c->tools_json.size ? ", " : "[",
                      bare ? "{\"type\": \"function\", \"function\": " : "");
        data_append(&c->tools_json, tool);
        buffer_append_text(&c->tools_json, bare ? "}" : "");
    }
    buffer_append_byte(&c->tools_json, ']');
    if (!drover_tokenizer_chat_template_reads(c->tokenizer, "tools"))
        dataset_unused_add(c->unused, NULL, name);
    return buffer_status(&c->tools_json, c->err);
}

/* The first to give a variable wins. */
static void add_variable(chat_reader *c, data_value *all, const char *owner, const data_value *variable) {
    if (!drover_tokenizer_chat_template_reads(c->tokenizer, variable->name))
        dataset_unused_add(c->unused, owner, variable->name);
    else if (all && !data_member(all, variable->name) && !(variable->kind == DATA_NULL && variable->untyped))
        value_add(c->memory, all, variable->name, value_without_padding(c->memory, variable));
}

static drover_status add_variables(chat_reader *c, data_value *all, const data_value *given) {
    TRY(value_parse(c->memory, &given, c->err));
    if (!value_is_empty(given) && given->kind != DATA_OBJECT)
        return error_input(c->err,
                           "'chat_template_kwargs' must be an object, as in {\"enable_thinking\": false}");
    for (const data_value *variable = given ? given->first : NULL; variable; variable = variable->next)
        add_variable(c, all, "chat_template_kwargs", variable);
    return DROVER_OK;
}

static drover_status read_variables(chat_reader *c, const data_value *row) {
    data_value *all = value_new(c->memory, DATA_OBJECT);
    TRY(add_variables(c, all, value_take(row, NAMES("chat_template_kwargs"))));
    for (const char *const *name = NAMES("enable_thinking", "reasoning_effort", "documents"); *name; name++) {
        const data_value *column = value_take(row, NAMES(*name));
        if (!column || (column->untyped && !column->length))
            continue;
        TRY(value_parse(c->memory, &column, c->err));
        data_value variable = *column;
        variable.name = *name;
        /* As text, a table's "False" would be true. */
        if (column->untyped && value_is_one_of(column->text, NAMES("true", "false")))
            variable = (data_value){.kind = DATA_BOOL,
                                    .name = *name,
                                    .text = data_same_name(column->text, "true") ? "true" : "false"};
        add_variable(c, all, NULL, &variable);
    }
    TRY(add_variables(c, all, value_text(c->memory, c->dataset->chat_variables)));
    TRY(arena_status(c->memory, c->err));
    replace_text(&c->variables_json, all->first ? all : NULL);
    return buffer_status(&c->variables_json, c->err);
}

/* ---- Rendering ---- */

static drover_status write_conversation(chat_reader *c, drover_conversation *chat) {
    c->messages_json.size = c->graded.size = 0;
    for (size_t i = 0; i < chat_turn_count(c); i++) {
        buffer_append_text(&c->messages_json, i ? ", " : "[");
        data_append(&c->messages_json, chat_turns(c)[i].message);
        buffer_append(&c->graded, &chat_turns(c)[i].learnt, sizeof(bool));
    }
    buffer_append_byte(&c->messages_json, ']');
    *chat = (drover_conversation){.messages_json = buffer_text(&c->messages_json),
                                  .tools_json = c->tools_json.size ? c->tools_json.data : NULL,
                                  .graded = BUFFER_ITEMS(&c->graded, bool)};
    TRY(buffer_status(&c->graded, c->err));
    return buffer_status(&c->messages_json, c->err);
}

/* The text, in the row's memory; NULL if the template refuses the conversation. */
static drover_status try_render(chat_reader *c, const drover_chat_options *options, const char **text) {
    drover_conversation chat;
    char *rendered;
    *text = NULL;
    TRY(write_conversation(c, &chat));
    drover_status status =
        drover_tokenizer_render_conversation(c->tokenizer, &chat, options, &rendered, NULL, c->err);
    if (status != DROVER_OK)
        return status == DROVER_ERROR_INPUT ? DROVER_OK : status;
    *text = arena_strdup(c->memory, rendered);
    free(rendered);
    return arena_status(c->memory, c->err);
}

static bool has_object_content(const chat_turn *turn) {
    return turn->content && (turn->content->kind == DATA_OBJECT || turn->content->kind == DATA_LIST);
}

/* A tool's result that is an object stays one, unless the template then fails or leaves it out. */
static drover_status fit_results(chat_reader *c, const drover_chat_options *options) {
    chat_turn *turns = chat_turns(c), *first = turns, *end = turns + chat_turn_count(c);
    while (first < end && !has_object_content(first))
        first++;
    if (first == end)
        return DROVER_OK;
    const char *as_given, *changed;
    TRY(try_render(c, options, &as_given));
    data_value kept = *first->content;
    *first->content = (data_value){.kind = DATA_TEXT, .name = kept.name, .text = "", .next = kept.next};
    drover_status status = try_render(c, options, &changed);
    *first->content = kept;
    TRY(status);
    if (as_given && (!changed || strcmp(as_given, changed) != 0))
        return DROVER_OK;
    for (chat_turn *turn = first; turn < end; turn++) {
        if (!has_object_content(turn))
            continue;
        replace_text(&c->messages_json, turn->content);
        turn->content->kind = DATA_TEXT;
        turn->content->first = NULL;
        turn->content->length = c->messages_json.size;
        turn->content->text = arena_copy(c->memory, buffer_text(&c->messages_json), c->messages_json.size);
        TRY(arena_status(c->memory, c->err));
    }
    return buffer_status(&c->messages_json, c->err);
}

/* Whether the text changes when the extras with this label go. That a template names a key does not show it:
 * most name `name`, and few write a speaker's. */
static drover_status depends_on(chat_reader *c, const drover_chat_options *options, const chat_extra *first,
                                const char *whole, bool *depends) {
    const chat_extra *end = BUFFER_ITEMS(&c->extras, chat_extra) + BUFFER_COUNT(&c->extras, chat_extra);
    const char **names = ARENA_NEW(c->memory, const char *, (size_t)(end - first)), *without;
    if (!names)
        return error_memory(c->err);
    for (const chat_extra *e = first; e < end; e++) {
        if (e->member && strcmp(e->label, first->label) == 0) {
            names[e - first] = e->member->name;
            e->member->name = NULL;
        }
    }
    drover_status status = try_render(c, options, &without);
    for (const chat_extra *e = first; e < end; e++)
        if (e->member && names[e - first])
            e->member->name = names[e - first];
    *depends = !without || strcmp(whole, without) != 0;
    return status;
}

/* A key is tried in each row until one depends on it; in later rows, only if the template names it. */
static drover_status check_extras(chat_reader *c, const drover_chat_options *options) {
    const char *whole = NULL;
    bool tried[DATASET_MAX_UNUSED] = {0};
    for (size_t i = 0; i < BUFFER_COUNT(&c->extras, chat_extra); i++) {
        const chat_extra *e = &BUFFER_ITEMS(&c->extras, chat_extra)[i];
        uint32_t key = text_table_find(&c->keys, e->label, strlen(e->label));
        if (key == TABLE_NONE && text_table_count(&c->keys) == DATASET_MAX_UNUSED) {
            c->unused->more = true;
            continue;
        }
        if (key == TABLE_NONE &&
            ((key = text_table_add(&c->keys, e->label, strlen(e->label))) == TABLE_NONE ||
             !buffer_push(&c->key_states, 1)))
            return error_memory(c->err);
        char state = c->key_states.data[key];
        if (state == KEY_USED || tried[key] || !e->member ||
            (state == KEY_UNUSED && !drover_tokenizer_chat_template_reads(c->tokenizer, e->member->name)))
            continue;
        bool depends = false;
        if (!whole)
            TRY(try_render(c, options, &whole));
        if (whole)
            TRY(depends_on(c, options, e, whole, &depends));
        tried[key] = true;
        c->key_states.data[key] = depends ? KEY_USED : KEY_UNUSED;
    }
    return DROVER_OK;
}

void chat_note_unused(chat_reader *c) {
    for (uint32_t key = 0; key < text_table_count(&c->keys); key++)
        if (c->key_states.data[key] != KEY_USED)
            dataset_unused_add(c->unused, NULL, text_table_at(&c->keys, key, NULL));
}

/* The first call's arguments that are JSON text, or NULL. */
static const data_value *find_text_arguments(const chat_reader *c) {
    for (size_t i = 0; i < chat_turn_count(c); i++) {
        const data_value *calls = chat_turns(c)[i].calls;
        for (const data_value *call = calls ? calls->first : NULL; call; call = call->next) {
            const data_value *arguments = data_member(data_member(call, "function"), "arguments");
            if (value_may_be_json(arguments) && strchr(arguments->text, '"'))
                return arguments;
        }
    }
    return NULL;
}

static drover_status check_arguments(chat_reader *c, const drover_chat_options *options) {
    const data_value *arguments = c->arguments_checked ? NULL : find_text_arguments(c);
    const char *text;
    if (!arguments)
        return DROVER_OK;
    TRY(try_render(c, options, &text));
    c->messages_json.size = 0;
    json_write_string(&c->messages_json, arguments->text, arguments->length);
    c->arguments_checked = true;
    c->arguments_quoted = text && strstr(text, buffer_text(&c->messages_json));
    return buffer_status(&c->messages_json, c->err);
}

drover_status chat_encode(chat_reader *c, const data_value *row, bool as_prompt, drover_tokens *out) {
    drover_conversation chat;
    TRY(read_tools(c, row));
    TRY(read_variables(c, row));
    drover_chat_options options = {.add_generation_prompt = as_prompt,
                                   .date = c->dataset->chat_date,
                                   .variables_json = c->variables_json.size ? c->variables_json.data : NULL};
    TRY(fit_results(c, &options));
    TRY(check_extras(c, &options));
    TRY(check_arguments(c, &options));
    TRY(write_conversation(c, &chat));
    drover_status status = drover_tokenizer_encode_conversation(c->tokenizer, &chat, &options, out, c->err);
    if (status == DROVER_ERROR_INPUT && find_text_arguments(c))
        return error_input(c->err,
                           "%s; if the template needs a call's arguments as an object, give the dataset "
                           "parse_arguments: true",
                           c->err->message);
    return status;
}

void chat_describe(const chat_reader *c, size_t count, buffer *out) {
    for (size_t i = 0; i < count; i++) {
        const chat_turn *turn = &chat_turns(c)[i];
        if (count > 1)
            buffer_printf(out, "%s%s: ", i ? "\n\n" : "", turn->role);
        chat_describe_turn(turn, out);
    }
}

void chat_describe_turn(const chat_turn *turn, buffer *out) {
    bool any = !value_is_empty(turn->content);
    if (any)
        data_append(out, turn->content);
    for (const data_value *call = turn->calls ? turn->calls->first : NULL; call;
         call = call->next, any = true) {
        buffer_append_text(out, any ? "\n" : "");
        data_append(out, data_member(call, "function"));
    }
}
