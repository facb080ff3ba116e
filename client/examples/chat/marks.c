#include "client/examples/chat/marks.h"

#include <strings.h>

#include "client/examples/chat/values.h"
#include "common/text.h"

/* OpenAI's; ms-swift's two; LLaMA-Factory's; Axolotl's three; and one that is merely common. */
#define LEARN_KEYS "weight", "loss", "loss_scale", "loss_weight", "train", "training", "label", "trainable"
/* torchtune's, and its like: true means not to learn. */
#define SKIP_KEYS "masked", "mask"
/* Axolotl's, for stretches of a turn: [{begin_offset, end_offset, train}]. */
#define DETAIL_KEYS "train_detail", "train_details", "training_detail", "training_details"

const char *const MARK_ROW_COLUMNS[] = {"label",      "kto_tag",       "weight", "loss",
                                        "loss_scale", "loss_weight",   "train",  "training",
                                        "trainable",  "sample_weight", NULL};

/* A table has every value as text. */
static mark read_mark(const data_value *value, bool numbers) {
    double number;
    if (strcasecmp(value->text, "true") == 0 || strcasecmp(value->text, "false") == 0)
        return strcasecmp(value->text, "true") == 0 ? MARK_LEARN : MARK_SKIP;
    if (!numbers || !text_to_double(value->text, &number) || (number != 0 && number != 1))
        return MARK_NONE;
    return number == 1 ? MARK_LEARN : MARK_SKIP;
}

static mark opposite(mark m) {
    return m == MARK_NONE ? m : m == MARK_LEARN ? MARK_SKIP : MARK_LEARN;
}

/* False if the member is no mark at all. */
static bool read_member(const data_value *member, mark *out) {
    bool skips = value_is_one_of(member->name, NAMES(SKIP_KEYS));
    if (!skips && !value_is_one_of(member->name, NAMES(LEARN_KEYS)))
        return false;
    *out = read_mark(member, true);
    *out = skips ? opposite(*out) : *out;
    /* These words have other meanings too. */
    return *out != MARK_NONE || value_is_empty(member) ||
           !value_is_one_of(member->name, NAMES("label", "mask"));
}

static drover_status read_details(const data_value *details, mark *out, drover_error *err) {
    for (const data_value *stretch = details->first; stretch; stretch = stretch->next) {
        const data_value *train = data_member(stretch, "train");
        mark own = train ? read_mark(train, true) : MARK_NONE;
        if (own == MARK_NONE || (stretch != details->first && own != *out))
            return error_input(err,
                               "'%s' grades only a part of it, which is not supported: a turn is graded "
                               "whole or not at all",
                               details->name);
        *out = own;
    }
    return DROVER_OK;
}

drover_status marks_of_reply(const data_value *turn, mark *out, drover_error *err) {
    *out = MARK_NONE;
    for (const data_value *member = turn->kind == DATA_OBJECT ? turn->first : NULL; member;
         member = member->next) {
        mark own = MARK_NONE;
        if (value_is_one_of(member->name, NAMES(DETAIL_KEYS)))
            TRY(read_details(member, &own, err));
        else if (!read_member(member, &own))
            continue;
        if (own == MARK_NONE && !value_is_empty(member))
            return error_input(err,
                               "its %s is '%.60s', but only 0, 1, false and true are supported: a turn is "
                               "graded or it is not",
                               member->name, member->text);
        data_take(turn, member->name);
        *out = own > *out ? own : *out;
    }
    return DROVER_OK;
}

void marks_of_other_turn(const data_value *turn) {
    for (const data_value *member = turn->kind == DATA_OBJECT ? turn->first : NULL; member;
         member = member->next) {
        mark own;
        if (read_member(member, &own)
                ? own != MARK_LEARN
                : value_is_empty(member) && value_is_one_of(member->name, NAMES(DETAIL_KEYS)))
            data_take(turn, member->name);
    }
}

const data_value *marks_of_row(const data_value *row, bool has_reply) {
    const data_value *skip = NULL;
    for (const data_value *column = row->first; column; column = column->next) {
        bool label = data_same_name(column->name, "label");
        if (column->taken || !value_is_one_of(column->name, MARK_ROW_COLUMNS) || (label && !has_reply))
            continue;
        mark own = read_mark(column, !label);
        if (own != MARK_NONE || value_is_empty(column))
            data_take(row, column->name);
        skip = own == MARK_SKIP ? column : skip;
    }
    return skip;
}
