#include "client/examples/conversation.h"

#include <string.h>

#include "client/examples/chat/message.h"
#include "client/examples/chat/values.h"

static bool same_turn(const chat_turn *a, const chat_turn *b) {
    return strcmp(a->role, b->role) == 0 && data_equal(a->content, b->content) &&
           data_equal(a->calls, b->calls);
}

static void remove_turns(chat_reader *c, size_t at, size_t count) {
    chat_turn *turns = chat_turns(c);
    if (count)
        memmove(turns + at, turns + at + count, (chat_turn_count(c) - at - count) * sizeof *turns);
    c->turns.size -= count * sizeof *turns;
}

static void leave_unlearnt(chat_reader *c, size_t count) {
    for (size_t i = 0; i < count; i++)
        chat_turns(c)[i].learnt = chat_turns(c)[i].marked = false;
}

static drover_status add_part(chat_reader *c, const char *role, const data_value *part) {
    bool turns = part->kind == DATA_LIST || chat_holds_turns(c, part);
    return turns ? chat_add_turns(c, part) : chat_add_content(c, role, part);
}

/* How many of the turns from `second` on repeat those from `first` on. */
static size_t count_shared(const chat_reader *c, size_t first, size_t second) {
    size_t count = 0;
    while (first + count < second && second + count < chat_turn_count(c) &&
           same_turn(&chat_turns(c)[first + count], &chat_turns(c)[second + count]))
        count++;
    return count;
}

/* The chosen turns, from `start` on, may be the whole conversation. Its prompt is then what the rejected ones
 * share with it, and its last turn is a reply in any case. */
static drover_status find_own_prompt(chat_reader *c, size_t start, const data_value *rejected) {
    size_t end = chat_turn_count(c), extras = c->extras.size, shared = end - start;
    if (start == end || strcmp(chat_turns(c)[start].role, "assistant") == 0)
        return DROVER_OK;
    if (rejected && chat_holds_turns(c, rejected)) {
        TRY(chat_add_turns(c, rejected));
        shared = count_shared(c, start, end);
        remove_turns(c, end, chat_turn_count(c) - end);
        c->extras.size = extras;
    }
    leave_unlearnt(c, start + shared < end ? start + shared : end - 1);
    /* A prompt that is also given apart is there once. */
    if (count_shared(c, 0, start) == start) {
        remove_turns(c, 0, start);
        leave_unlearnt(c, start);
        return DROVER_OK;
    }
    for (size_t at = start; at < end; at++) {
        if (same_turn(&chat_turns(c)[at], &chat_turns(c)[start - 1])) {
            size_t repeated = at - start + 1 < start ? at - start + 1 : start;
            remove_turns(c, start - repeated, repeated);
            break;
        }
    }
    return DROVER_OK;
}

static drover_status add_reply(chat_reader *c, const conversation_parts *parts) {
    size_t start = chat_turn_count(c);
    leave_unlearnt(c, start);
    TRY(add_part(c, "assistant", parts->reply));
    if (parts->reasoning && chat_turn_count(c) > start)
        TRY(message_add_extra(c, chat_turns(c)[chat_turn_count(c) - 1].message, NULL, parts->reasoning->name,
                              parts->reasoning));
    return parts->preferred ? find_own_prompt(c, start, parts->rejected) : DROVER_OK;
}

/* Moves the turns from `from` on to `to`. */
static drover_status move_back(chat_reader *c, size_t from, size_t to) {
    size_t count = chat_turn_count(c) - from;
    if (!count || from == to)
        return DROVER_OK;
    chat_turn *turns = chat_turns(c), *moved = arena_copy(c->memory, turns + from, count * sizeof *turns);
    if (!moved)
        return error_memory(c->err);
    memmove(turns + to + count, turns + to, (from - to) * sizeof *turns);
    memcpy(turns + to, moved, count * sizeof *turns);
    return DROVER_OK;
}

drover_status conversation_assemble(chat_reader *c, const conversation_parts *parts) {
    if (parts->turns)
        TRY(chat_add_turns(c, parts->turns));
    if (parts->prompt)
        TRY(add_part(c, "user", parts->prompt));
    if (parts->reply)
        TRY(add_reply(c, parts));

    size_t count = chat_turn_count(c);
    bool has_system = count && strcmp(chat_turns(c)[0].role, "system") == 0;
    if (!value_is_empty(parts->history)) {
        TRY(chat_add_turns(c, parts->history));
        for (size_t i = count; parts->preferred && i < chat_turn_count(c); i++)
            chat_turns(c)[i].learnt = false;
        TRY(move_back(c, count, has_system));
    }
    if (value_is_empty(parts->system) || !(count = chat_turn_count(c)))
        return DROVER_OK;
    TRY(chat_holds_turns(c, parts->system) ? chat_add_turns(c, parts->system)
                                           : chat_add_content(c, "system", parts->system));
    if (chat_turn_count(c) > count && same_turn(&chat_turns(c)[0], &chat_turns(c)[count]))
        remove_turns(c, count, 1);
    return move_back(c, count, 0);
}
