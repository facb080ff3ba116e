/* Rows for language modelling: finds each row's parts, by its shape or the dataset's templates. */
#include <string.h>

#include "client/examples/chat/marks.h"
#include "client/examples/chat/values.h"
#include "client/examples/conversation.h"
#include "client/examples/sequence.h"
#include "client/examples/shapes.h"
#include "common/file.h"
#include "common/text.h"

#define MAX_TEMPLATE_BYTES ((size_t)1 << 20)

#define ALPACA_TAIL                                                                                          \
    "Write a response that appropriately completes the request.\n\n### Instruction:\n{instruction}\n\n"
#define ALPACA "Below is an instruction that describes a task. " ALPACA_TAIL "### Response:\n"
#define ALPACA_WITH_INPUT                                                                                    \
    "Below is an instruction that describes a task, paired with an input that provides further "             \
    "context. " ALPACA_TAIL "### Input:\n{input}\n\n### Response:\n"

#define REJECTED NAMES("rejected", "rejected_response", "rejected_messages")

typedef struct {
    examples_builder *b;
    const examples_template *prompt, *prompt_with_input, *completion, *rejection, *text, *system;
    const shape *shape;   /* NULL where the dataset gives templates. */
    shape named_chat;     /* The shape of a dataset that names its column of turns. */
    const char *rejected; /* The column of rejected replies, once a row has had one. */
    const char *mark;     /* Under templates: the first column to mark a row as not to be learnt. */
    size_t marked_rows;
    sequence sequence;
    chat_reader chat;

    arena row_memory;
    buffer filled;
} task;

static drover_status recognise(task *t, const data_value *row) {
    examples_builder *b = t->b;
    TRY(shape_recognise(b, row, &t->shape));
    const shape *s = t->shape;
    examples *set = b->set;
    set->shape = s->name;
    bool chat = b->dataset->chat;
    if (chat && (s->kind == SHAPE_SEGMENTS || (s->kind == SHAPE_TEXT && !b->options->prompts_only)))
        return error_input(b->err, "chat: true needs a prompt and a completion, but the rows are plain text");
    if (s->kind == SHAPE_PAIR)
        set->prompt_template = arena_printf(&b->arrays->text, "{%s}", s->column);
    if (s->kind != SHAPE_ALPACA)
        return DROVER_OK;
    set->prompt_template = chat ? "{instruction}" : ALPACA;
    set->prompt_template_with_input = chat ? "{instruction}\n\n{input}" : ALPACA_WITH_INPUT;
    TRY(examples_template_parse(&b->memory, "prompt", set->prompt_template, &t->prompt, b->err));
    return examples_template_parse(&b->memory, "prompt", set->prompt_template_with_input,
                                   &t->prompt_with_input, b->err);
}

/* ---- A row's parts ---- */

static drover_status keep_filled(task *t, const data_value **out) {
    data_value *text =
        value_text(&t->row_memory, arena_copy(&t->row_memory, buffer_text(&t->filled), t->filled.size));
    if (!text || t->filled.failed)
        return error_memory(t->b->err);
    text->length = t->filled.size;
    *out = text;
    return DROVER_OK;
}

static drover_status fill(task *t, const examples_template *template, const data_value *row,
                          const data_value **out) {
    TRY(examples_template_fill(template, row, &t->filled, t->b->err));
    return keep_filled(t, out);
}

/* Turns as Python prints them, which is how pandas and `datasets` write them to a CSV. */
static bool is_python_turns(const char *text) {
    return text_starts_with(text, "[{'") && ((strstr(text, "'role': ") && strstr(text, "'content': ")) ||
                                             (strstr(text, "'from': ") && strstr(text, "'value': ")));
}

static drover_status need_part(task *t, const data_value *row, const char *name, const data_value **out) {
    TRY(data_need_column(row, name, out, t->b->err));
    if ((*out)->untyped && is_python_turns((*out)->text))
        return error_input(
            t->b->err,
            "'%.100s' holds turns as Python prints them, which is not JSON; save the rows with "
            "to_json or to_parquet",
            name);
    return DROVER_OK;
}

/* A value that is not turns is text, as it would be in a template. */
static drover_status take_part(task *t, const data_value *row, const char *name, const data_value **out) {
    TRY(need_part(t, row, name, out));
    if (((*out)->kind != DATA_LIST && (*out)->kind != DATA_OBJECT) || chat_holds_turns(&t->chat, *out))
        return DROVER_OK;
    t->filled.size = 0;
    data_append(&t->filled, *out);
    return keep_filled(t, out);
}

/* Alpaca has a longer prompt for rows with an input, which Dolly calls a context. */
static drover_status fill_alpaca(task *t, const data_value *row, const data_value **out) {
    const data_value *input = data_take(row, "input");
    if (!input)
        input = data_take(row, "context");
    if (value_is_empty(input))
        return fill(t, t->prompt, row, out);
    data_value named = *input, with_input = *row;
    named.name = "input";
    named.next = row->first;
    with_input.first = &named;
    return fill(t, t->prompt_with_input, &with_input, out);
}

/* Two texts that hold their prompt, as in Anthropic's HH: it ends at the last space before they differ. */
static void split_chosen_text(task *t, conversation_parts *parts) {
    const data_value *whole = parts->reply;
    size_t shared = 0;
    while (parts->rejected && shared < whole->length && whole->text[shared] == parts->rejected->text[shared])
        shared++;
    const char *header = NULL;
    for (const char *at = whole->text; (at = strstr(at, "\n\nAssistant:")) && at < whole->text + shared; at++)
        header = at + strlen("\n\nAssistant:") <= whole->text + shared ? at : header;
    if (header)
        shared = (size_t)(header - whole->text) + strlen("\n\nAssistant:");
    while (!header && shared && !strchr(" \n", whole->text[shared]))
        shared--;
    parts->prompt = value_text(&t->row_memory, arena_copy(&t->row_memory, whole->text, shared));
    parts->reply = value_text(&t->row_memory, whole->text + shared);
}

/* TRL's extract_prompt: all that the two share, less a last space, and less a character if one holds the
 * other. */
static void split_both_texts(task *t, conversation_parts *parts) {
    const char *chosen = parts->reply->text, *rejected = parts->rejected->text;
    size_t shared = 0;
    while (chosen[shared] && chosen[shared] == rejected[shared])
        shared++;
    shared -= shared && (!chosen[shared] || !rejected[shared] || chosen[shared - 1] == ' ');
    while (shared && (chosen[shared] & 0xc0) == 0x80)
        shared--;
    parts->prompt = value_text(&t->row_memory, arena_copy(&t->row_memory, chosen, shared));
    parts->reply = value_text(&t->row_memory, chosen + shared);
    parts->rejected = value_text(&t->row_memory, rejected + shared);
    t->sequence.implicit_prompts = true;
}

/* ms-swift's pair is a whole chat, and another last reply. */
static void part_last_turn(task *t, conversation_parts *parts) {
    data_value *earlier = value_new(&t->row_memory, DATA_LIST), *last = value_new(&t->row_memory, DATA_LIST);
    if (!earlier || !last)
        return;
    earlier->name = last->name = parts->turns->name;
    data_value **link = &earlier->first;
    const data_value *turn = parts->turns->first;
    for (; turn->next && (*link = arena_copy(&t->row_memory, turn, sizeof *turn)); turn = turn->next)
        link = &(*link)->next;
    *link = NULL;
    value_add(&t->row_memory, last, NULL, turn);
    parts->turns = earlier;
    parts->reply = last;
}

/* Beside a chat, `chosen` is its next turn; unless the chat has its reply, and `chosen` only repeats it. */
static drover_status find_chat_parts(task *t, const data_value *row, conversation_parts *parts) {
    TRY(need_part(t, row, t->shape->column, &parts->turns));
    TRY(value_parse(&t->row_memory, &parts->turns, t->b->err));
    const data_value *last = parts->turns->kind == DATA_LIST ? parts->turns->first : NULL;
    while (last && last->next)
        last = last->next;
    if (t->b->set->pairs && last && chat_is_reply(last))
        part_last_turn(t, parts);
    TRY(arena_status(&t->row_memory, t->b->err));
    if (value_is_empty(data_member(row, "chosen")))
        (void)value_take(row, NAMES("chosen"));
    else if (t->b->set->pairs || (last && !chat_is_reply(last)))
        return take_part(t, row, "chosen", &parts->reply);
    return DROVER_OK;
}

static drover_status find_shaped_parts(task *t, const data_value *row, conversation_parts *parts) {
    const shape *s = t->shape;
    const data_value *first = data_member(row, s->column);
    parts->rejected = value_take(row, REJECTED);
    if (t->b->set->pairs)
        TRY(take_part(t, row, parts->rejected ? parts->rejected->name : "rejected", &parts->rejected));
    else if (parts->rejected && !t->rejected)
        t->rejected = arena_strdup(&t->b->memory, parts->rejected->name);
    if (s->kind == SHAPE_CHAT)
        TRY(find_chat_parts(t, row, parts));
    else if (s->kind == SHAPE_CHOSEN)
        TRY(take_part(t, row, s->column, &parts->reply));
    else if (s->kind == SHAPE_ALPACA && !(first && chat_holds_turns(&t->chat, first)))
        TRY(fill_alpaca(t, row, &parts->prompt));
    else
        TRY(take_part(t, row, s->column, &parts->prompt));
    if (s->reply && !(t->b->options->prompts_only && !value_take(row, NAMES(s->reply))))
        TRY(take_part(t, row, s->reply, &parts->reply));
    parts->preferred = parts->reply && (!s->reply || strcmp(s->reply, "chosen") == 0);
    if (t->b->set->pairs && !parts->reply)
        return take_part(t, row, "chosen", &parts->reply);
    bool texts = s->kind == SHAPE_CHOSEN && !chat_holds_turns(&t->chat, parts->reply);
    if (texts && t->b->set->pairs && chat_holds_turns(&t->chat, parts->rejected))
        return error_input(t->b->err, "'rejected' holds turns and 'chosen' a text, so they share no prompt");
    if (texts)
        (t->b->set->pairs ? split_both_texts : split_chosen_text)(t, parts);
    return arena_status(&t->row_memory, t->b->err);
}

/* A column that a template has used is in the text already. */
static const data_value *take_companion(const data_value *row, const char *const *names) {
    for (const char *const *name = names; *name; name++)
        if (data_member(row, *name) && data_member(row, *name)->taken)
            return NULL;
    const data_value *column = value_take(row, names);
    return value_is_empty(column) || strcmp(column->text, "[]") == 0 ? NULL : column;
}

static drover_status add_preference(task *t, const data_value *row, const conversation_parts *parts,
                                    bool chat) {
    conversation_parts sides[2] = {*parts, *parts};
    sides[0].preferred = sides[1].preferred = true;
    sides[1].reply = parts->rejected;
    sides[1].rejected = parts->reply;
    return chat ? sequence_add_chat_preference(&t->sequence, row, &t->chat, sides)
                : sequence_add_text_preference(&t->sequence, row, sides);
}

static drover_status add_parts(task *t, const data_value *row, conversation_parts *parts) {
    examples_builder *b = t->b;
    bool chat = b->dataset->chat || parts->turns ||
                (parts->prompt && chat_holds_turns(&t->chat, parts->prompt)) ||
                (parts->reply && chat_holds_turns(&t->chat, parts->reply)) ||
                (b->set->pairs && chat_holds_turns(&t->chat, parts->rejected));
    if (t->system)
        TRY(fill(t, t->system, row, &parts->system));
    else if (chat || t->shape)
        parts->system = take_companion(row, NAMES("system", "system_prompt"));
    if (chat || t->shape)
        parts->history = take_companion(row, NAMES("history"));
    if (!chat && parts->history)
        return error_input(b->err, "the row has a history, which needs chat: true");
    if (!chat && parts->system)
        return error_input(b->err,
                           "a system text needs chat: true, or a place in the dataset's prompt template");
    if (b->set->pairs)
        return add_preference(t, row, parts, chat);
    if (!chat)
        return sequence_add_pair(&t->sequence, row, parts->prompt, parts->reply);
    if (t->shape && parts->reply && !chat_holds_turns(&t->chat, parts->reply))
        parts->reasoning = take_companion(row, NAMES("reasoning_content", "reasoning"));
    chat_begin_row(&t->chat);
    TRY(conversation_assemble(&t->chat, parts));
    return sequence_add_chat(&t->sequence, row, &t->chat);
}

/* The templates say which columns matter. No other is named as unused, and a mark is only warned of. */
static drover_status add_templated_row(task *t, const data_value *row) {
    conversation_parts parts = {0};
    TRY(fill(t, t->text ? t->text : t->prompt, row, &parts.prompt));
    if (!t->text && !t->b->options->prompts_only)
        TRY(fill(t, t->completion, row, &parts.reply));
    if (t->b->set->pairs)
        TRY(fill(t, t->rejection, row, &parts.rejected));
    TRY(t->text ? sequence_add_text(&t->sequence, row, parts.prompt) : add_parts(t, row, &parts));
    const data_value *skip = t->b->options->prompts_only ? NULL : marks_of_row(row, !t->text);
    if (skip && !t->marked_rows++)
        t->mark = arena_strdup(&t->b->memory, skip->name);
    data_take_all(row);
    return DROVER_OK;
}

static drover_status add_shaped_row(task *t, const data_value *row) {
    examples_builder *b = t->b;
    shape_kind kind = t->shape->kind;
    conversation_parts parts = {0};
    const data_value *skip = marks_of_row(row, kind != SHAPE_TEXT);
    if (skip && !b->options->prompts_only) {
        sequence_drop_marked(&t->sequence, skip->name);
        data_take_all(row);
        return DROVER_OK;
    }
    if (kind != SHAPE_TEXT && kind != SHAPE_SEGMENTS) {
        TRY(shape_refuse_media(row, b->err));
        TRY(find_shaped_parts(t, row, &parts));
        return add_parts(t, row, &parts);
    }
    if (t->system && !b->dataset->chat)
        return error_input(b->err,
                           "a system text needs chat: true, or a place in the dataset's prompt template");
    TRY(data_need_column(row, t->shape->column, &parts.prompt, b->err));
    if (kind == SHAPE_SEGMENTS) {
        TRY(value_parse(&t->row_memory, &parts.prompt, b->err));
        return sequence_add_segments(&t->sequence, row, parts.prompt);
    }
    if (parts.prompt->kind != DATA_TEXT) {
        t->filled.size = 0;
        data_append(&t->filled, parts.prompt);
        TRY(keep_filled(t, &parts.prompt));
    }
    return b->dataset->chat ? add_parts(t, row, &parts) : sequence_add_text(&t->sequence, row, parts.prompt);
}

static drover_status add_row(void *user, const data_value *row, drover_error *err) {
    task *t = user;
    arena_free(&t->row_memory);
    if (!t->shape && !t->text && !t->prompt)
        TRY(recognise(t, row));
    TRY(t->shape ? add_shaped_row(t, row) : add_templated_row(t, row));
    return arena_status(&t->row_memory, err);
}

/* ---- The dataset ---- */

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
    if (d->prompt || d->completion || d->chosen || d->rejected) {
        bool prefers = b->set->pairs || d->chosen || d->rejected;
        const char *reply = prefers ? d->chosen : d->completion;
        b->set->prompt_template = arena_strdup(&b->arrays->text, d->prompt ? d->prompt : "{prompt}");
        TRY(examples_template_open(b, "prompt", d->prompt ? d->prompt : "{prompt}", &t->prompt));
        TRY(examples_template_open(b, prefers ? "chosen" : "completion",
                                   reply     ? reply
                                   : prefers ? "{chosen}"
                                             : "{completion}",
                                   &t->completion));
        if (b->set->pairs)
            TRY(examples_template_open(b, "rejected", d->rejected ? d->rejected : "{rejected}",
                                       &t->rejection));
    }
    TRY(examples_template_open(b, "text", d->text, &t->text));
    TRY(examples_template_open(b, "system", d->system, &t->system));
    b->set->shape = d->messages ? "messages" : t->text ? "text" : "prompt and completion";
    if (d->tools)
        TRY(examples_want(b, d->tools));
    TRY(d->chat || (!t->text && !t->prompt) ? shape_allow_companions(b) : shape_allow_marks(b));
    if (!d->messages)
        return t->text || t->prompt ? DROVER_OK : shape_want_all(b);
    t->named_chat = (shape){"messages", SHAPE_CHAT, d->messages, NULL};
    t->shape = &t->named_chat;
    return examples_want(b, d->messages);
}

static drover_status warn_of_unused(task *t) {
    examples_builder *b = t->b;
    const config_dataset *d = b->dataset;
    if (d->tools && b->set->chat && !t->chat.found_tools)
        return error_input(b->err, "%s: no row of %s has the column '%.100s' that tools names", d->where,
                           b->path, d->tools);
    if (t->rejected && !b->options->prompts_only)
        examples_warn(b,
                      "only the chosen replies are learnt: '%.100s' is for preference training (task: dpo)",
                      t->rejected);
    if (t->mark)
        examples_warn(b,
                      "'%.100s' is false or 0 in %zu of %zu rows, which are used all the same: under "
                      "templates it is no mark",
                      t->mark, t->marked_rows, b->set->rows);
    if (t->chat.arguments_quoted)
        examples_warn(b,
                      "the tool calls' arguments are JSON text, which this chat template writes as a quoted "
                      "string; parse_arguments: true makes them objects");
    if (!b->set->chat && (d->chat_template_kwargs || d->tools || d->parse_arguments))
        examples_warn(b, "the rows are not chats, so %s does nothing",
                      d->tools             ? "tools"
                      : d->parse_arguments ? "parse_arguments"
                                           : "chat_template_kwargs");
    if (b->set->pairs)
        b->set->shape = b->set->chat ? "pairs of chats" : "pairs of replies";
    if (b->set->chat && !d->chat) /* The rows held turns, which no template made. */
        b->set->prompt_template = b->set->prompt_template_with_input = NULL;
    chat_note_unused(&t->chat);
    b->names_unused = true;
    return b->unused.failed ? error_memory(b->err) : arena_status(&b->memory, b->err);
}

static drover_status build(task *t) {
    examples_builder *b = t->b;
    const config_dataset *d = b->dataset;
    if (b->set->pairs && d->completion)
        return error_input(b->err, "%s: a pair has no completion; give the templates chosen and rejected",
                           d->where);
    TRY(open_templates(t));
    if (d->chat_template)
        TRY(load_chat_template(b, d->chat_template));
    if (d->stop_token &&
        (t->sequence.stop_token = drover_tokenizer_token_id(b->options->tokenizer, d->stop_token)) < 0)
        return error_input(b->err, "%s: the stop_token '%.100s' is not in the model's vocabulary", d->where,
                           d->stop_token);
    TRY(examples_read_rows(b, add_row, t));
    TRY(sequence_finish(&t->sequence));
    return warn_of_unused(t);
}

drover_status examples_build_causal_lm(examples_builder *b) {
    task t = {.b = b, .sequence = {.b = b, .stop_token = -1}};
    t.chat = (chat_reader){.memory = &t.row_memory,
                           .tokenizer = b->options->tokenizer,
                           .dataset = b->dataset,
                           .unused = &b->unused,
                           .err = b->err};
    drover_status status = build(&t);
    sequence_free(&t.sequence);
    chat_reader_free(&t.chat);
    buffer_free(&t.filled);
    arena_free(&t.row_memory);
    return status;
}
