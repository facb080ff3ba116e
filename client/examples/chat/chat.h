/* A row as a conversation in OpenAI's form, whichever tool's spelling it came in.
 *
 * What is in that form already reaches the chat template untouched, as TRL passes it; the rest is rewritten
 * into it. Values are made in the row's memory, and may point into the row. Errors do not name the row.
 */
#ifndef DROVER_CLIENT_EXAMPLES_CHAT_CHAT_H
#define DROVER_CLIENT_EXAMPLES_CHAT_CHAT_H

#include <drover/tokenizer.h>

#include "client/dataset/unused.h"

typedef struct {
    data_value *message; /* An object with these members, and any others: */
    const char *role;    /* "system", "user", "assistant", "tool" or "ipython". */
    data_value *content; /* NULL if there is none. Text, but in a tool's result. */
    data_value *calls;   /* The list tool_calls, or NULL. */
    bool learnt;         /* An assistant's turn that is to be graded. */
    bool marked;         /* The row says that it is not. */
} chat_turn;

/* A key of a turn or of a call that only the template can give a meaning. */
typedef struct {
    data_value *member; /* NULL if its value is null. */
    const char *label;  /* As the user is told of it: messages.name. */
} chat_extra;

/* Set the first group and leave the rest zero. */
typedef struct {
    arena *memory;
    drover_tokenizer *tokenizer;
    const config_dataset *dataset;
    dataset_unused *unused;
    drover_error *err;

    /* Of the row in hand. */
    buffer turns, extras; /* chat_turn, chat_extra */
    buffer messages_json, tools_json, variables_json, graded;

    /* Of all rows. */
    text_table keys;   /* The labels of extras. */
    buffer key_states; /* A byte for each, which says whether any row's text has depended on it. */
    bool found_tools;
    bool arguments_checked,
        arguments_quoted; /* The template writes arguments that are JSON text as a string. */
} chat_reader;

static inline chat_turn *chat_turns(const chat_reader *c) {
    return BUFFER_ITEMS(&c->turns, chat_turn);
}

static inline size_t chat_turn_count(const chat_reader *c) {
    return BUFFER_COUNT(&c->turns, chat_turn);
}

/* ---- turns.c ---- */

/* Whether an item of a column of turns ends with an assistant's. */
bool chat_is_reply(const data_value *turn);
/* Whether the value is a turn or a list of them, or a column with the JSON text of such a list. */
bool chat_holds_turns(chat_reader *c, const data_value *value);
/* Appends the turns of a column: one, a list or its JSON text. An item may also be a whole exchange. */
drover_status chat_add_turns(chat_reader *c, const data_value *column);
/* Appends a turn whose content is text, or a list of parts. */
drover_status chat_add_content(chat_reader *c, const char *role, const data_value *content);

/* ---- render.c ---- */

/* Forgets the last row. */
void chat_begin_row(chat_reader *c);
/* Reads the row's tools and variables, and encodes the turns. With `as_prompt`, a reply's header ends them.
 */
drover_status chat_encode(chat_reader *c, const data_value *row, bool as_prompt, drover_tokens *out);
/* The first `count` turns for people: a lone turn's text, or else a paragraph for each. */
void chat_describe(const chat_reader *c, size_t count, buffer *out);
void chat_describe_turn(const chat_turn *turn, buffer *out);
/* After the last row: adds the keys that no row's text depended on to those unused. */
void chat_note_unused(chat_reader *c);
void chat_reader_free(chat_reader *c);

#endif
