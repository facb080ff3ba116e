/* Rows for language modelling. Tokens are graded by their position, never by their id. */
#include <string.h>

#include "client/examples/builder.h"
#include "common/file.h"

#define MAX_TEMPLATE_BYTES ((size_t)1 << 20)

#define ALPACA_TAIL                                                                                          \
    "Write a response that appropriately completes the request.\n\n### Instruction:\n{instruction}\n\n"
#define ALPACA "Below is an instruction that describes a task. " ALPACA_TAIL "### Response:\n"
#define ALPACA_WITH_INPUT                                                                                    \
    "Below is an instruction that describes a task, paired with an input that provides further "             \
    "context. " ALPACA_TAIL "### Input:\n{input}\n\n### Response:\n"

/* The shapes that are recognised by their columns, the most specific first. */
typedef struct {
    const char *name;
    const char *column, *reply; /* Without a reply, the column is a chat or a text. */
    bool chat, alpaca;
} shape;

static const shape shapes[] = {
    {"messages", "messages", NULL, true, false},
    {"ShareGPT", "conversations", NULL, true, false},
    {"messages", "conversation", NULL, true, false},
    {"prompt and completion", "prompt", "completion", false, false},
    {"prompt and completion", "prompt", "response", false, false},
    {"Alpaca", "instruction", "output", false, true},
    {"Alpaca", "instruction", "response", false, true},
    {"text", "text", NULL, false, false},
};

typedef struct {
    examples_builder *b;
    const examples_template *prompt, *prompt_with_input, *completion, *text, *system;
    const char *messages;
    const shape *shape; /* NULL where the dataset gives templates. */
    int32_t stop_token; /* -1: the template's in a chat, and an error elsewhere. */

    /* Of the row in hand. */
    arena row_memory;
    buffer prompt_text, reply_text, system_text, turns, ids, graded;
} task;

static drover_status column_template(task *t, const char *column, const examples_template **out) {
    const char *text = arena_printf(&t->b->memory, "{%s}", column);
    return text ? examples_template_parse(&t->b->memory, column, text, out, t->b->err)
                : error_memory(t->b->err);
}

static drover_status recognise(task *t, const data_value *row) {
    examples_builder *b = t->b;
    for (size_t i = 0; !t->shape && i < ARRAY_COUNT(shapes); i++)
        if (data_member(row, shapes[i].column) && (!shapes[i].reply || data_member(row, shapes[i].reply)))
            t->shape = &shapes[i];
    const shape *s = t->shape;
    if (!s)
        return data_column_error(
            row,
            "no known shape (text; prompt and completion; messages; Alpaca; ShareGPT): give "
            "the dataset templates such as prompt: \"{question}\" and completion: \" {answer}\"",
            b->err);
    b->set->shape = s->name;
    if (s->chat) {
        t->messages = s->column;
        return DROVER_OK;
    }
    if (!s->reply && b->dataset->chat)
        return error_input(b->err, "chat: true needs a prompt and a completion, but the rows are plain text");
    if (!s->reply)
        return column_template(t, s->column, &t->text);
    TRY(column_template(t, s->reply, &t->completion));
    if (!s->alpaca)
        return column_template(t, s->column, &t->prompt);
    bool chat = b->dataset->chat;
    TRY(examples_template_parse(&b->memory, "prompt", chat ? "{instruction}" : ALPACA, &t->prompt, b->err));
    return examples_template_parse(&b->memory, "prompt",
                                   chat ? "{instruction}\n\n{input}" : ALPACA_WITH_INPUT,
                                   &t->prompt_with_input, b->err);
}

static void add_tokens(task *t, const int32_t *ids, size_t count, bool graded) {
    buffer_append(&t->ids, ids, count * sizeof *ids);
    void *marks = buffer_push(&t->graded, count);
    if (marks)
        memset(marks, graded, count);
}

static drover_status add_text(task *t, const buffer *text, bool special_tokens, bool graded) {
    drover_tokens *encoded = &t->b->encoded;
    TRY(drover_tokenizer_encode(t->b->options->tokenizer, buffer_text(text), text->size, special_tokens,
                                encoded, t->b->err));
    add_tokens(t, encoded->ids, encoded->count, graded);
    return DROVER_OK;
}

static size_t kept_length(const task *t) {
    size_t limit = t->b->options->max_length;
    return limit && t->graded.size > limit ? limit : t->graded.size;
}

/* Cuts the row's tokens to max_length and appends them, unless no graded token is left. */
static drover_status finish_row(task *t, const data_value *row, const char *input, const char *reference) {
    examples_builder *b = t->b;
    TRY(buffer_status(&t->ids, b->err));
    TRY(buffer_status(&t->graded, b->err));
    const char *graded = t->graded.data;
    size_t length = kept_length(t), count = 0;
    uint32_t prompt_length = 0;
    for (size_t i = 1; i < length; i++) {
        count += graded[i] != 0;
        if (graded[i] && (i == 1 || !graded[i - 1]) && !t->text)
            prompt_length = (uint32_t)i;
    }
    if (!count) {
        b->set->dropped++;
        return DROVER_OK;
    }
    uint8_t *flags;
    TRY(examples_append(b, row, BUFFER_ITEMS(&t->ids, int32_t), length, length < t->graded.size, &flags));
    for (size_t i = 1; i < length; i++)
        flags[i] = graded[i] ? EXAMPLES_GRADED : 0;
    b->set->graded_count += count;
    buffer_append(&b->arrays->prompt_lengths, &prompt_length, sizeof prompt_length);
    examples_append_text(b, input, reference);
    return DROVER_OK;
}

static drover_status add_plain(task *t, const data_value *row) {
    examples_builder *b = t->b;
    if (t->system || t->system_text.size)
        return error_input(b->err,
                           "a system text needs chat: true, or a place in the dataset's prompt template");
    b->set->stop_token = t->stop_token >= 0
                             ? t->stop_token
                             : drover_tokenizer_special_id(b->options->tokenizer, DROVER_TOKEN_EOS);
    if (b->set->stop_token < 0)
        return error_input(b->err,
                           "the tokenizer has no eos_token to end a row with; give the dataset a stop_token");
    if (!t->text)
        TRY(add_text(t, &t->prompt_text, true, false));
    TRY(add_text(t, &t->reply_text, t->text != NULL, true));
    add_tokens(t, &b->set->stop_token, 1, true);
    return finish_row(t, row, buffer_text(&t->prompt_text), buffer_text(&t->reply_text));
}

static size_t count_replies(const task *t) {
    size_t count = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&t->turns, drover_message); i++)
        count += strcmp(BUFFER_ITEMS(&t->turns, drover_message)[i].role, "assistant") == 0;
    return count;
}

static void ungrade_first(drover_tokens *e, size_t replies) {
    for (size_t i = 0; replies && i < e->count; i++) {
        replies -= e->graded[i] && (i + 1 == e->count || !e->graded[i + 1]);
        e->graded[i] = 0;
    }
}

/* The first `given` replies belong to the prompt. */
static drover_status add_chat(task *t, const data_value *row, size_t given) {
    examples_builder *b = t->b;
    const drover_message *turns = BUFFER_ITEMS(&t->turns, drover_message);
    size_t count = BUFFER_COUNT(&t->turns, drover_message);
    TRY(buffer_status(&t->turns, b->err));
    if (!drover_tokenizer_has_chat_template(b->options->tokenizer))
        return error_input(b->err,
                           "the row is a chat, but the model has no chat template; use a chat model, or "
                           "give a file of Jinja as experiment.chat_template");
    if (!count)
        return finish_row(t, row, "", "");
    drover_chat_options options = {.date = b->dataset->chat_date};
    TRY(drover_tokenizer_encode_chat(b->options->tokenizer, turns, count, &options, &b->encoded, b->err));
    drover_tokens *e = &b->encoded;
    size_t replies = 0; /* That start before the cut. */
    for (size_t i = 0; i < e->count; i++) {
        replies += e->graded[i] && (!i || !e->graded[i - 1]) &&
                   (!b->options->max_length || i < b->options->max_length);
        if (!e->graded[i] || (i + 1 < e->count && e->graded[i + 1]))
            continue;
        e->ids[i] = t->stop_token >= 0 ? t->stop_token : e->ids[i];
        b->set->stop_token = e->ids[i];
    }
    ungrade_first(e, given);
    buffer_append(&t->ids, e->ids, e->count * sizeof *e->ids);
    buffer_append(&t->graded, e->graded, e->count);
    size_t last = 0;
    for (size_t i = 0; i < count && replies; i++) {
        if (strcmp(turns[i].role, "assistant") == 0) {
            last = i;
            replies--;
        }
    }
    return finish_row(t, row, last ? turns[last - 1].content : "", turns[last].content);
}

static void add_turn(task *t, const char *role, const buffer *text) {
    drover_message message = {role, buffer_text(text), text->size};
    buffer_append(&t->turns, &message, sizeof message);
}

/* From the dataset's template or, in a recognised shape, from a `system` column. */
static drover_status add_system_turn(task *t, const data_value *row) {
    const data_value *column = t->shape ? data_member(row, "system") : NULL;
    t->system_text.size = 0;
    if (t->system)
        TRY(examples_template_fill(t->system, row, &t->system_text, t->b->err));
    else if (column && column->kind == DATA_TEXT)
        buffer_append(&t->system_text, column->text, column->length);
    if (t->system_text.size)
        add_turn(t, "system", &t->system_text);
    return buffer_status(&t->system_text, t->b->err);
}

static drover_status add_chat_column(task *t, const data_value *row, const char *name) {
    const data_value *column;
    TRY(data_need_column(row, name, &column, t->b->err));
    if (t->messages || column->kind == DATA_LIST)
        return examples_read_chat(&t->row_memory, column, &t->turns, t->b->err);
    drover_message reply = {"assistant", column->text, column->length};
    buffer_append(&t->turns, &reply, sizeof reply);
    return DROVER_OK;
}

/* Alpaca has a longer prompt for rows with an input, which Dolly calls a context. */
static drover_status fill_prompt(task *t, const data_value *row) {
    const data_value *input = t->prompt_with_input ? data_member(row, "input") : NULL;
    if (t->prompt_with_input && !input)
        input = data_member(row, "context");
    if (!input || (!input->length && !input->first))
        return examples_template_fill(t->prompt, row, &t->prompt_text, t->b->err);
    data_value named = *input, with_input = *row;
    named.name = "input";
    named.next = row->first;
    with_input.first = &named;
    return examples_template_fill(t->prompt_with_input, &with_input, &t->prompt_text, t->b->err);
}

/* LLaMA-Factory's Alpaca rows keep the exchanges before this one as [[instruction, output], ...]. */
static drover_status add_history(task *t, const data_value *row) {
    const data_value *history = t->shape && t->shape->alpaca ? data_member(row, "history") : NULL;
    for (const data_value *pair = history ? history->first : NULL; pair; pair = pair->next) {
        const data_value *asked = pair->first, *reply = asked ? asked->next : NULL;
        if (!t->b->dataset->chat)
            return error_input(t->b->err, "the row has a history, which needs chat: true");
        if (pair->kind != DATA_LIST || !reply || reply->next || asked->kind != DATA_TEXT ||
            reply->kind != DATA_TEXT)
            return error_input(t->b->err, "history must be a list of [instruction, output] pairs");
        drover_message turns[] = {{"user", asked->text, asked->length},
                                  {"assistant", reply->text, reply->length}};
        buffer_append(&t->turns, turns, sizeof turns);
    }
    return DROVER_OK;
}

static drover_status add_row(void *user, const data_value *row, drover_error *err) {
    task *t = user;
    if (!t->messages && !t->text && !t->prompt)
        TRY(recognise(t, row));
    arena_free(&t->row_memory);
    t->turns.size = t->ids.size = t->graded.size = 0;
    if (t->text) {
        TRY(examples_template_fill(t->text, row, &t->reply_text, err));
        return add_plain(t, row);
    }
    TRY(add_system_turn(t, row));
    const data_value *first = t->shape ? data_member(row, t->shape->column) : NULL;
    if (t->messages || (first && first->kind == DATA_LIST)) { /* TRL's prompts may be turns too. */
        TRY(add_chat_column(t, row, t->messages ? t->messages : t->shape->column));
        if (t->messages)
            return add_chat(t, row, 0);
        size_t given = count_replies(t);
        TRY(add_chat_column(t, row, t->shape->reply));
        return add_chat(t, row, given);
    }
    TRY(add_history(t, row));
    TRY(fill_prompt(t, row));
    TRY(examples_template_fill(t->completion, row, &t->reply_text, err));
    if (!t->b->dataset->chat)
        return add_plain(t, row);
    add_turn(t, "user", &t->prompt_text);
    add_turn(t, "assistant", &t->reply_text);
    return add_chat(t, row, 0);
}

static drover_status load_chat_template(examples_builder *b, const char *path) {
    buffer source = {0};
    drover_status status = file_read(path, MAX_TEMPLATE_BYTES, &source, b->err);
    if (status == DROVER_OK && drover_tokenizer_set_chat_template(b->options->tokenizer, buffer_text(&source),
                                                                  source.size, b->err) != DROVER_OK)
        status = error_wrap(b->err, "%s", path);
    buffer_free(&source);
    return status;
}

static drover_status open_templates(task *t) {
    examples_builder *b = t->b;
    const config_dataset *d = b->dataset;
    if (d->prompt || d->completion) {
        TRY(examples_template_open(b, "prompt", d->prompt ? d->prompt : "{prompt}", &t->prompt));
        TRY(examples_template_open(b, "completion", d->completion ? d->completion : "{completion}",
                                   &t->completion));
    }
    TRY(examples_template_open(b, "text", d->text, &t->text));
    TRY(examples_template_open(b, "system", d->system, &t->system));
    t->messages = d->messages;
    b->set->shape = t->messages ? "messages" : t->text ? "text" : "prompt and completion";
    if (t->messages || t->text || t->prompt)
        return t->messages ? examples_want(b, t->messages) : DROVER_OK;
    for (size_t i = 0; i < ARRAY_COUNT(shapes); i++) {
        TRY(examples_want(b, shapes[i].column));
        TRY(examples_want(b, shapes[i].reply ? shapes[i].reply : "system"));
    }
    TRY(examples_want(b, "context"));
    TRY(examples_want(b, "history"));
    return examples_want(b, "input");
}

static drover_status build(task *t) {
    examples_builder *b = t->b;
    const config_dataset *d = b->dataset;
    TRY(open_templates(t));
    if (d->chat_template)
        TRY(load_chat_template(b, d->chat_template));
    if (d->stop_token &&
        (t->stop_token = drover_tokenizer_token_id(b->options->tokenizer, d->stop_token)) < 0)
        return error_input(b->err, "%s: the stop_token '%.100s' is not in the model's vocabulary", d->where,
                           d->stop_token);
    TRY(examples_read_rows(b, add_row, t));
    if (!b->set->count)
        return error_input(
            b->err,
            "%s: none of the %zu rows of %s has a graded token within max_length (%u); raise it, "
            "or check that the rows have replies",
            d->where, b->set->rows, b->path, (unsigned)b->options->max_length);
    return DROVER_OK;
}

drover_status examples_build_causal_lm(examples_builder *b) {
    task t = {.b = b, .stop_token = -1};
    drover_status status = build(&t);
    buffer *buffers[] = {&t.prompt_text, &t.reply_text, &t.system_text, &t.turns, &t.ids, &t.graded};
    for (size_t i = 0; i < ARRAY_COUNT(buffers); i++)
        buffer_free(buffers[i]);
    arena_free(&t.row_memory);
    return status;
}
