#include "client/examples/shapes.h"

#include <string.h>

#include "client/examples/chat/marks.h"
#include "client/examples/chat/values.h"

#define MEDIA "images", "image", "videos", "video", "audios", "audio"

/* The most specific first. */
static const shape shapes[] = {
    {"messages", SHAPE_CHAT, "messages", NULL},
    {"ShareGPT", SHAPE_CHAT, "conversations", NULL},
    {"messages", SHAPE_CHAT, "conversation", NULL},
    {"prompt and completion", SHAPE_PAIR, "prompt", "completion"},
    {"prompt and completion", SHAPE_PAIR, "prompt", "response"},
    {"Alpaca", SHAPE_ALPACA, "instruction", "output"},
    {"Alpaca", SHAPE_ALPACA, "instruction", "response"},
    {"text", SHAPE_TEXT, "text", NULL},
    {"query and response", SHAPE_PAIR, "query", "response"},
    {"prompt and chosen", SHAPE_PAIR, "prompt", "chosen"},
    {"Alpaca", SHAPE_ALPACA, "instruction", "chosen"},
    {"question and chosen", SHAPE_PAIR, "question", "chosen"},
    {"input and chosen", SHAPE_PAIR, "input", "chosen"},
    {"chosen", SHAPE_CHOSEN, "chosen", NULL},
    {"chosen", SHAPE_CHOSEN, "chosen_messages", NULL},
    {"segments", SHAPE_SEGMENTS, "segments", NULL},
};

/* Where the row has `chosen`, that is a pair's reply, whatever else it has. */
static bool suits_pair(const shape *s, const data_value *row) {
    return s->kind != SHAPE_TEXT && s->kind != SHAPE_SEGMENTS &&
           (!s->reply || !data_member(row, "chosen") || strcmp(s->reply, "chosen") == 0);
}

drover_status shape_recognise(const examples_builder *b, const data_value *row, const shape **out) {
    for (int needs_reply = 1; needs_reply >= !b->options->prompts_only; needs_reply--)
        for (*out = shapes; *out < shapes + ARRAY_COUNT(shapes); ++*out)
            if (data_member(row, (*out)->column) && (!b->set->pairs || suits_pair(*out, row)) &&
                (!needs_reply || !(*out)->reply || data_member(row, (*out)->reply)))
                return DROVER_OK;
    *out = NULL;
    data_column_error(
        row,
        b->set->pairs
            ? "no known layout of pairs (chosen and rejected, with or without a prompt): give the dataset "
              "templates such as prompt: \"{question}\", chosen: \" {good}\" and rejected: \" {bad}\""
            : "no known shape (text; prompt and completion; messages; Alpaca; ShareGPT): give "
              "the dataset templates such as prompt: \"{question}\" and completion: \" {answer}\"",
        b->err);
    return DROVER_ERROR_INPUT;
}

drover_status shape_want_all(examples_builder *b) {
    for (const shape *s = shapes; s < shapes + ARRAY_COUNT(shapes); s++) {
        TRY(examples_want(b, s->column));
        TRY(examples_want(b, s->reply ? s->reply : "system"));
    }
    TRY(examples_want(b, "context"));
    return examples_want(b, "history");
}

drover_status shape_allow_companions(examples_builder *b) {
    static const char *const names[] = {"system",
                                        "system_prompt",
                                        "history",
                                        "tools",
                                        "functions",
                                        "chat_template_kwargs",
                                        "enable_thinking",
                                        "reasoning_effort",
                                        "documents",
                                        "chosen",
                                        "rejected",
                                        "rejected_response",
                                        "rejected_messages",
                                        "reasoning_content",
                                        "reasoning",
                                        MEDIA};
    buffer_append(&b->optional, (const void *)names, sizeof names);
    return shape_allow_marks(b);
}

drover_status shape_allow_marks(examples_builder *b) {
    for (const char *const *name = MARK_ROW_COLUMNS; *name; name++)
        buffer_append(&b->optional, (const void *)name, sizeof *name);
    return buffer_status(&b->optional, b->err);
}

drover_status shape_refuse_media(const data_value *row, drover_error *err) {
    for (const char *const *name = NAMES(MEDIA); *name; name++) {
        const data_value *column = data_take(row, *name);
        if (!value_is_empty(column) && strcmp(column->text, "[]") != 0)
            return error_input(err,
                               "the row has '%s', but only text can be learnt; to use the text alone, take "
                               "that column out",
                               column->name);
    }
    return DROVER_OK;
}
