#include "client/examples/sequence.h"

#include <stdio.h>
#include <string.h>

#include "client/examples/chat/marks.h"
#include "client/examples/chat/values.h"

void sequence_free(sequence *s) {
    buffer_free(&s->ids);
    buffer_free(&s->graded);
    buffer_free(&s->input);
    buffer_free(&s->reference);
    buffer_free(&s->prompt_ids);
    buffer_free(&s->chosen_ids);
    buffer_free(&s->chosen_reference);
}

static void begin(sequence *s) {
    buffer *buffers[] = {&s->ids, &s->graded, &s->input, &s->reference};
    for (size_t i = 0; i < ARRAY_COUNT(buffers); i++)
        if (buffers[i]->data)
            buffer_resize(buffers[i], 0);
}

static void add_tokens(sequence *s, const int32_t *ids, size_t count, bool graded) {
    buffer_append(&s->ids, ids, count * sizeof *ids);
    void *marks = buffer_push(&s->graded, count);
    if (marks)
        memset(marks, graded, count);
}

static drover_status add_text(sequence *s, const data_value *text, bool special_tokens, bool graded) {
    drover_tokenizer *tokenizer = s->b->options->tokenizer;
    drover_tokens *e = &s->b->encoded;
    TRY(drover_tokenizer_encode(tokenizer, text->text, text->length, special_tokens, e, s->b->err));
    /* A text that spells out its BOS does not get a second. */
    size_t twice = special_tokens && e->count > 1 && e->ids[0] == e->ids[1] &&
                   e->ids[0] == drover_tokenizer_special_id(tokenizer, DROVER_TOKEN_BOS) &&
                   e->ids[0] != drover_tokenizer_special_id(tokenizer, DROVER_TOKEN_EOS);
    if (e->count)
        add_tokens(s, e->ids + twice, e->count - twice, graded);
    return DROVER_OK;
}

static drover_status append(sequence *s, const data_value *row, size_t length, uint32_t prompt_length) {
    examples_builder *b = s->b;
    uint8_t *flags;
    TRY(examples_append(b, row, BUFFER_ITEMS(&s->ids, int32_t), length, length < s->graded.size, &flags));
    for (size_t i = 1; i < length; i++) {
        flags[i] = s->graded.data[i] ? EXAMPLES_GRADED : 0;
        b->set->graded_count += flags[i] != 0;
    }
    buffer_append(&b->arrays->prompt_lengths, &prompt_length, sizeof prompt_length);
    TRY(buffer_status(&s->input, b->err));
    TRY(buffer_status(&s->reference, b->err));
    examples_append_text(b, buffer_text(&s->input), buffer_text(&s->reference));
    return DROVER_OK;
}

/* Cuts the tokens to max_length and appends them, unless no graded token is left. */
static drover_status finish_row(sequence *s, const data_value *row, bool has_prompt) {
    examples_builder *b = s->b;
    TRY(buffer_status(&s->ids, b->err));
    TRY(buffer_status(&s->graded, b->err));
    const char *graded = s->graded.data;
    size_t all = s->graded.size, limit = b->options->max_length, length = limit && all > limit ? limit : all;
    if (b->options->prompts_only) {
        if (length < all)
            return error_input(b->err, "the prompt has %zu tokens, and at most %zu fit", all, limit);
        return all ? append(s, row, all, (uint32_t)all) : error_input(b->err, "the prompt is empty");
    }
    uint32_t last_start = 0;
    for (size_t i = 1; i < length; i++)
        if (graded[i] && (i == 1 || !graded[i - 1]))
            last_start = (uint32_t)i;
    if (last_start)
        return append(s, row, length, has_prompt ? last_start : 0);
    ++*(length < all && memchr(graded + length, 1, all - length) ? &b->set->dropped
                                                                 : &s->dropped[DROP_EMPTY]);
    return DROVER_OK;
}

static drover_status find_stop_token(sequence *s) {
    examples_builder *b = s->b;
    b->set->stop_token = s->stop_token >= 0
                             ? s->stop_token
                             : drover_tokenizer_special_id(b->options->tokenizer, DROVER_TOKEN_EOS);
    if (b->set->stop_token < 0 && !b->options->prompts_only)
        return error_input(b->err,
                           "the tokenizer has no eos_token to end a row with; give the dataset a stop_token");
    return DROVER_OK;
}

/* A reply that ends with the stop token already does not get a second. */
static drover_status add_reply(sequence *s, const data_value *reply, bool special_tokens) {
    const drover_tokens *e = &s->b->encoded;
    TRY(add_text(s, reply, special_tokens, true));
    if (!e->count || e->ids[e->count - 1] != s->b->set->stop_token)
        add_tokens(s, &s->b->set->stop_token, 1, true);
    return DROVER_OK;
}

drover_status sequence_add_pair(sequence *s, const data_value *row, const data_value *prompt,
                                const data_value *reply) {
    begin(s);
    TRY(find_stop_token(s));
    TRY(add_text(s, prompt, true, false));
    if (!s->b->options->prompts_only) {
        TRY(add_reply(s, reply, false));
        s->empty_prompts += !prompt->length && reply->length;
        s->empty_replies += prompt->length && !reply->length;
    }
    if (s->b->options->keep_text) {
        buffer_append(&s->input, prompt->text, prompt->length);
        buffer_append_text(&s->reference, reply ? reply->text : "");
    }
    return finish_row(s, row, true);
}

drover_status sequence_add_text(sequence *s, const data_value *row, const data_value *text) {
    if (s->b->options->prompts_only)
        return sequence_add_pair(s, row, text, NULL);
    begin(s);
    TRY(find_stop_token(s));
    TRY(add_reply(s, text, true));
    if (s->b->options->keep_text)
        buffer_append(&s->reference, text->text, text->length);
    return finish_row(s, row, false);
}

/* Axolotl's rows without a template spell out every token, so none is added. */
drover_status sequence_add_segments(sequence *s, const data_value *row, const data_value *segments) {
    examples_builder *b = s->b;
    bool any = false;
    begin(s);
    if (b->options->prompts_only || segments->kind != DATA_LIST)
        return error_input(b->err,
                           "'segments' must be a list of {\"text\", \"label\"}, and is only for training");
    b->set->stop_token = s->stop_token;
    for (const data_value *segment = segments->first; segment; segment = segment->next) {
        const data_value *text = data_take(segment, "text");
        mark m;
        if (!text || text->kind != DATA_TEXT)
            return error_input(b->err, "each of the 'segments' needs a 'text'");
        if (marks_of_reply(segment, &m, b->err) != DROVER_OK)
            return error_wrap(b->err, "a segment");
        TRY(add_text(s, text, false, m != MARK_SKIP));
        buffer_append(&s->reference, text->text, text->length);
        dataset_unused_note(&b->unused, "segments", segment);
        any |= m != MARK_SKIP;
    }
    s->dropped[DROP_MARKED_TURNS] += !any && segments->first;
    return any || !segments->first ? finish_row(s, row, false) : DROVER_OK;
}

/* ---- Chats ---- */

static void describe_exchange(sequence *s, const chat_reader *chat, size_t reply) {
    if (!s->b->options->keep_text)
        return;
    chat_describe(chat, reply, &s->input);
    if (reply < chat_turn_count(chat))
        chat_describe_turn(&chat_turns(chat)[reply], &s->reference);
}

static drover_status add_chat_prompt(sequence *s, const data_value *row, chat_reader *chat) {
    size_t count = chat_turn_count(chat);
    count -= count && strcmp(chat_turns(chat)[count - 1].role, "assistant") == 0;
    describe_exchange(s, chat, count);
    chat->turns.size = count * sizeof(chat_turn);
    for (size_t i = 0; i < count; i++)
        chat_turns(chat)[i].learnt = false;
    s->b->set->stop_token = s->stop_token;
    if (count) {
        TRY(chat_encode(chat, row, true, &s->b->encoded));
        add_tokens(s, s->b->encoded.ids, s->b->encoded.count, false);
    }
    return finish_row(s, row, true);
}

/* Each graded span is a turn that is learnt, in order, and its last token ends that turn. Returns the last of
 * those turns that starts before the cut. */
static size_t end_replies(sequence *s, const chat_reader *chat, drover_tokens *e) {
    const chat_turn *turns = chat_turns(chat);
    size_t limit = s->b->options->max_length, count = chat_turn_count(chat), last = 0, turn = 0;
    for (size_t at = 0, end; at < e->count; at = end) {
        for (end = at + 1; end < e->count && e->graded[end] == e->graded[at];)
            end++;
        if (!e->graded[at])
            continue;
        while (turn + 1 < count && !turns[turn].learnt)
            turn++;
        last = !limit || at < limit ? turn : last;
        if (s->stop_token >= 0)
            e->ids[end - 1] = s->stop_token;
        /* Some templates end a call with a token of its own. */
        if (!turns[turn].calls || s->b->set->stop_token < 0)
            s->b->set->stop_token = e->ids[end - 1];
        turn += turn + 1 < count;
    }
    return last;
}

static drover_status begin_chat(sequence *s) {
    examples_builder *b = s->b;
    begin(s);
    if (!drover_tokenizer_has_chat_template(b->options->tokenizer))
        return error_input(b->err,
                           "the row is a chat, but the model has no chat template; use a chat model, or "
                           "give a file of Jinja as experiment.chat_template");
    b->set->chat = true;
    return DROVER_OK;
}

/* The first turn that is learnt. If there is none, the row is counted as dropped. */
static bool find_reply(sequence *s, const data_value *row, const chat_reader *chat, size_t *first) {
    bool marked = false;
    for (*first = 0; *first < chat_turn_count(chat); ++*first) {
        if (chat_turns(chat)[*first].learnt)
            return true;
        marked |= chat_turns(chat)[*first].marked;
    }
    s->dropped[marked ? DROP_MARKED_TURNS : DROP_NO_REPLY]++;
    data_take_all(row);
    return false;
}

drover_status sequence_add_chat(sequence *s, const data_value *row, chat_reader *chat) {
    size_t first;
    TRY(begin_chat(s));
    if (s->b->options->prompts_only)
        return add_chat_prompt(s, row, chat);
    if (!find_reply(s, row, chat, &first))
        return DROVER_OK;
    drover_tokens *e = &s->b->encoded;
    TRY(chat_encode(chat, row, false, e));
    describe_exchange(s, chat, end_replies(s, chat, e));
    buffer_append(&s->ids, e->ids, e->count * sizeof *e->ids);
    buffer_append(&s->graded, e->graded, e->count);
    return finish_row(s, row, true);
}

/* ---- Preference pairs ---- */

static void swap(buffer *a, buffer *b) {
    buffer kept = *a;
    *a = *b;
    *b = kept;
}

static void swap_sides(sequence *s) {
    swap(&s->ids, &s->chosen_ids);
    swap(&s->reference, &s->chosen_reference);
}

static size_t count_shared(const buffer *a, const buffer *b, size_t most) {
    size_t count = 0;
    while (count < most && count < BUFFER_COUNT(a, int32_t) && count < BUFFER_COUNT(b, int32_t) &&
           BUFFER_ITEMS(a, int32_t)[count] == BUFFER_ITEMS(b, int32_t)[count])
        count++;
    return count;
}

/* As in TRL, the replies start where either side's tokens leave those of the prompt alone. */
static drover_status finish_preference(sequence *s, const data_value *row) {
    examples_builder *b = s->b;
    if (s->prompt_ids.failed || s->chosen_ids.failed || s->ids.failed)
        return error_memory(b->err);
    size_t limit = b->options->max_length ? b->options->max_length : SIZE_MAX, truncated = b->set->truncated;
    size_t chosen = BUFFER_COUNT(&s->chosen_ids, int32_t), rejected = BUFFER_COUNT(&s->ids, int32_t);
    size_t shared = count_shared(&s->chosen_ids, &s->ids, limit),
           prompt = count_shared(&s->prompt_ids, &s->ids, shared);
    if (prompt == 0 || prompt == limit || prompt == chosen || prompt == rejected) {
        ++*(prompt == limit ? &b->set->dropped : &s->dropped[prompt ? DROP_EMPTY : DROP_NO_PROMPT]);
        return DROVER_OK;
    }
    s->equal_pairs += shared == limit || (shared == chosen && shared == rejected);
    s->merged_prompts += prompt < BUFFER_COUNT(&s->prompt_ids, int32_t);
    for (int side = 0; side < 2; side++) {
        swap_sides(s);
        size_t all = BUFFER_COUNT(&s->ids, int32_t);
        s->graded.size = 0;
        char *graded = buffer_push(&s->graded, all);
        if (!graded)
            return error_memory(b->err);
        memset(graded + prompt, true, all - prompt);
        TRY(append(s, row, all < limit ? all : limit, (uint32_t)prompt));
    }
    b->set->truncated = truncated + (b->set->truncated > truncated);
    return DROVER_OK;
}

drover_status sequence_add_text_preference(sequence *s, const data_value *row,
                                           const conversation_parts sides[2]) {
    const data_value *prompt = sides[0].prompt;
    begin(s);
    TRY(find_stop_token(s));
    TRY(add_text(s, prompt, true, false));
    swap(&s->ids, &s->prompt_ids);
    for (int side = 0; side < 2; side++) {
        swap_sides(s);
        begin(s);
        buffer_append(&s->reference, sides[side].reply->text, sides[side].reply->length);
        buffer_append(&s->input, prompt->text, prompt->length);
        buffer_append(&s->input, sides[side].reply->text, sides[side].reply->length);
        TRY(buffer_status(&s->input, s->b->err));
        TRY(add_reply(s, &(data_value){.text = buffer_text(&s->input), .length = s->input.size}, true));
        buffer_resize(&s->input, prompt->length);
    }
    return finish_preference(s, row);
}

drover_status sequence_add_chat_preference(sequence *s, const data_value *row, chat_reader *chat,
                                           const conversation_parts sides[2]) {
    drover_tokens *e = &s->b->encoded;
    size_t first;
    for (int side = 0; side < 2; side++) {
        swap_sides(s);
        TRY(begin_chat(s));
        chat_begin_row(chat);
        TRY(conversation_assemble(chat, &sides[side]));
        if (!find_reply(s, row, chat, &first))
            return DROVER_OK;
        TRY(chat_encode(chat, row, false, e));
        end_replies(s, chat, e);
        describe_exchange(s, chat, first);
        buffer_append(&s->ids, e->ids, e->count * sizeof *e->ids);
    }
    s->prompt_ids.size = 0;
    chat->turns.size = first * sizeof(chat_turn);
    chat->extras.size = 0;
    if (first) {
        TRY(chat_encode(chat, row, true, e));
        buffer_append(&s->prompt_ids, e->ids, e->count * sizeof *e->ids);
    }
    return finish_preference(s, row);
}

/* ---- What was dropped ---- */

void sequence_drop_marked(sequence *s, const char *column) {
    if (!s->dropped[DROP_MARKED_ROW]++)
        snprintf(s->mark, sizeof s->mark, " by '%.50s'", column);
}

drover_status sequence_finish(sequence *s) {
    static const char *const causes[] = {
        [DROP_MARKED_ROW] = "left out, being marked as not to be learnt",
        [DROP_MARKED_TURNS] = "left out, having every reply marked as not to be learnt",
        [DROP_NO_REPLY] = "dropped, having no reply",
        [DROP_EMPTY] = "dropped, being empty",
        [DROP_NO_PROMPT] = "dropped, having no prompt that both replies share"};
    examples_builder *b = s->b;
    for (int cause = 0; cause < DROP_CAUSES; cause++)
        if (s->dropped[cause])
            examples_warn(b, "%zu of %zu rows %s %s%s", s->dropped[cause], b->set->rows,
                          s->dropped[cause] == 1 ? "was" : "were", causes[cause],
                          cause == DROP_MARKED_ROW ? s->mark : "");
    if (s->empty_prompts)
        examples_warn(b, "the prompt is empty in %zu of %zu rows", s->empty_prompts, b->set->rows);
    if (s->empty_replies)
        examples_warn(b, "the completion is empty in %zu of %zu rows", s->empty_replies, b->set->rows);
    if (s->equal_pairs)
        examples_warn(
            b, "in %zu of %zu pairs the two replies are the same within max_length, so nothing is preferred",
            s->equal_pairs, b->set->rows);
    if (s->merged_prompts && !s->implicit_prompts)
        examples_warn(b,
                      "in %zu of %zu pairs the prompt ends in other tokens when a reply follows, so the "
                      "reply starts where they differ",
                      s->merged_prompts, b->set->rows);
    if (b->set->count || b->flushed)
        return DROVER_OK;
    if (b->set->dropped)
        examples_warn(b, "%zu of %zu rows had no graded token within max_length (%u), which can be raised",
                      b->set->dropped, b->set->rows, (unsigned)b->options->max_length);
    return error_input(b->err, "%s: none of the %zu rows of %s has a token to grade: %s", b->dataset->where,
                       b->set->rows, b->path, buffer_text(&b->arrays->warnings));
}
