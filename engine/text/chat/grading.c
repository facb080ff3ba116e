/* Finds what the assistant wrote in a rendered conversation.
 *
 * A template may trim or rewrite a turn, and the same words may stand in another turn, so searching for the
 * content would mislead. Instead the conversation is rendered again with a marker in the turn, which gives a
 * place inside it. The turn starts where the generation prompt ends when the earlier turns are rendered
 * alone.
 */
#include <stdio.h>

#include "common/table.h"
#include "engine/text/chat/conversation.h"
#include "engine/text/unicode.h"

/* This many equal bytes are taken to be the same place in two renderings. */
enum { ENOUGH_CONTEXT = 256 };

typedef struct {
    conversation *chat;
    bool add_generation_prompt;
    char marker[32];
    buffer renderings[2];
    buffer graded; /* A flag for each byte of the text. */
    size_t index;  /* Of the turn. */
    size_t start, end;
    size_t floor; /* Where the last graded turn ended. */
    drover_error *err;
} grader;

static size_t common_prefix(const buffer *a, size_t a_at, const buffer *b, size_t b_at) {
    size_t length = 0;
    while (a_at + length < a->size && b_at + length < b->size &&
           a->data[a_at + length] == b->data[b_at + length])
        length++;
    return length;
}

static size_t common_suffix(const char *a, size_t a_end, const char *b, size_t b_end, size_t most) {
    size_t length = 0;
    while (length < most && length < a_end && length < b_end &&
           a[a_end - length - 1] == b[b_end - length - 1])
        length++;
    return length;
}

static size_t added_token_length(const grader *g, size_t at) {
    const buffer *text = &g->chat->text;
    for (int set = 0; set < 2; set++) {
        const added_token *token =
            added_tokens_match(&g->chat->tokenizer->added.sets[set], buffer_text(text) + at, text->size - at);
        if (token)
            return token->length;
    }
    return 0;
}

/* Moves past what ends a turn: an added token, after any whitespace; failing that, the whitespace alone, less
 * a last space that the next word will take. */
static size_t end_of_turn(const grader *g, size_t end) {
    const char *text = buffer_text(&g->chat->text);
    size_t size = g->chat->text.size;
    while ((text[end] & 0xC0) == 0x80)
        end++;
    size_t after_space = unicode_skip_space(text, end, size), token = added_token_length(g, after_space);
    return after_space + token -
           (!token && after_space > end && after_space < size && text[after_space - 1] == ' ');
}

static drover_status refuse(const grader *g, const char *what) {
    return error_input(g->err, "%s: the chat template %s message %zu, an assistant's",
                       g->chat->tokenizer->label, what, g->index + 1);
}

/* Renders `count` messages with `marked` in place of `*value`, and finds the marker, or gives SIZE_MAX. */
static drover_status render_marked(grader *g, jinja_value *value, jinja_value marked, size_t count,
                                   size_t *at) {
    buffer *out = &g->renderings[0];
    jinja_value kept = *value;
    *value = marked;
    drover_status status = conversation_render(
        g->chat, count, g->add_generation_prompt && count == g->chat->messages.count, out, g->err);
    *value = kept;
    const char *found = memmem(buffer_text(out), out->size, g->marker, strlen(g->marker));
    *at = found ? (size_t)(found - out->data) : SIZE_MAX;
    return status;
}

/* A reply is the stretch in which the text differs from one where the turn holds the marker alone. */
static drover_status find_reply(grader *g) {
    jinja_value *turn = &g->chat->messages.items[g->index], marker = jinja_word(g->marker);
    jinja_value part[] = {jinja_word("type"), jinja_word("text"), jinja_word("text"), marker};
    jinja_value parts = {JINJA_LIST, 1, .items = &(jinja_value){JINJA_DICT, 2, .items = part}};
    jinja_value fields[] = {jinja_word("role"), jinja_member(*turn, "role"), jinja_word("content"),
                            jinja_member(*turn, "content").kind == JINJA_LIST ? parts : marker};
    size_t before;
    TRY(render_marked(g, turn, (jinja_value){JINJA_DICT, 2, .items = fields}, g->chat->messages.count,
                      &before));
    if (before == SIZE_MAX)
        return refuse(g, "leaves out or rewrites");
    const buffer *text = &g->chat->text, *marked = &g->renderings[0];
    size_t after = marked->size - before - marker.count;
    if (memmem(marked->data + before + marker.count, after, marker.text, marker.count))
        return refuse(g, "repeats");
    size_t same = common_prefix(text, 0, marked, 0);
    g->start = same < before ? same : before;
    size_t most = after < text->size - g->start ? after : text->size - g->start;
    g->end =
        end_of_turn(g, text->size - common_suffix(text->data, text->size, marked->data, marked->size, most));
    return DROVER_OK;
}

/* Later turns may depend on a call being there, so only its name is marked. From there the turn runs for as
 * long as the text agrees with that of the conversation cut after it. */
static drover_status find_calls(grader *g, jinja_value *name) {
    size_t in_cut;
    TRY(render_marked(g, name, jinja_word(g->marker), g->chat->messages.count, &g->start));
    const buffer *text = &g->chat->text;
    if (g->start == SIZE_MAX || common_prefix(text, 0, &g->renderings[0], 0) < g->start)
        return refuse(g, "leaves out the tool calls of");
    TRY(render_marked(g, name, jinja_word(g->marker), g->index + 1, &in_cut));
    TRY(conversation_render(g->chat, g->index + 1, false, &g->renderings[0], g->err));
    if (in_cut == SIZE_MAX)
        return refuse(g, "leaves out the tool calls of");
    size_t end = g->start + common_prefix(text, g->start, &g->renderings[0], in_cut), last_token_end = 0;
    /* The next turn's first token may begin like one that only ends a conversation. */
    for (size_t at = g->start, length; at < end; at += length ? length : 1) {
        length = added_token_length(g, at);
        if (at + length > end)
            end = at;
        else if (length)
            last_token_end = at + length;
    }
    while ((text->data[end] & 0xC0) == 0x80)
        end--;
    end = unicode_skip_space_back(text->data, end, g->start);
    g->end = end <= last_token_end ? last_token_end : end_of_turn(g, end);
    return DROVER_OK;
}

/* Where the earlier turns end in the text: the place before the turn that most resembles the end of
 * `history`. It need not be at the same offset, since Qwen3 drops earlier reasoning and Mistral moves its
 * tools. */
static size_t align_history(const grader *g, const char *history, size_t length) {
    size_t best = SIZE_MAX, best_length = 0;
    for (size_t at = g->start + 1; at-- > g->floor && best_length < ENOUGH_CONTEXT && best_length < length;) {
        size_t same = common_suffix(buffer_text(&g->chat->text), at, history, length, ENOUGH_CONTEXT);
        if (same > best_length) {
            best = at;
            best_length = same;
        }
    }
    return length ? best : 0;
}

/* Moves the start, which lies in the turn, to the end of the generation prompt. */
static drover_status find_start(grader *g, bool has_calls) {
    buffer *history = &g->renderings[0], *prompted = &g->renderings[1];
    drover_status status = conversation_render(g->chat, g->index, false, history, g->err);
    if (status == DROVER_OK)
        status = conversation_render(g->chat, g->index, true, prompted, g->err);
    /* Some templates refuse a conversation that stops there. A reply's own start then has to do. */
    if (status != DROVER_OK)
        return status == DROVER_ERROR_INPUT && !has_calls ? DROVER_OK : status;
    size_t shared = common_prefix(history, 0, prompted, 0), prompt_length = prompted->size - shared;
    size_t header = align_history(g, buffer_text(history), shared);
    if (header == SIZE_MAX)
        return has_calls ? refuse(g, "rewrites what comes before") : DROVER_OK;
    size_t matched = common_prefix(&g->chat->text, header, prompted, shared);
    /* A prompt may open a thought that this turn lacks. One that is empty says nothing of the header. */
    bool whole = prompt_length > 0 && matched == prompt_length;
    const char *tag = memrchr(buffer_text(prompted) + shared, '<', matched);
    if (!whole && tag && !memchr(tag, '>', (size_t)(prompted->data + shared + matched - tag)))
        matched = (size_t)(tag - prompted->data) - shared; /* <think> and <tool_call> begin alike. */
    if ((whole || has_calls || (matched > 0 && header + matched < g->start)) && header + matched <= g->end)
        g->start = header + matched;
    return DROVER_OK;
}

/* NULL if the turn calls no tool. */
static jinja_value *last_call_name(jinja_value turn) {
    jinja_value calls = jinja_member(turn, "tool_calls");
    if (calls.kind != JINJA_LIST || calls.count == 0)
        return NULL;
    jinja_value call = calls.items[calls.count - 1], function = jinja_member(call, "function");
    call = function.kind == JINJA_DICT ? function : call;
    return call.kind == JINJA_DICT ? jinja_dict_find(call, jinja_word("name")) : NULL;
}

static drover_status grade(grader *g, const bool *wanted) {
    const conversation *c = g->chat;
    if (!buffer_push(&g->graded, c->text.size))
        return error_memory(g->err);
    /* Digits survive a change of case. The hash makes it unlikely that the text has the marker already. */
    snprintf(g->marker, sizeof g->marker, "7391%010u5208", table_hash(buffer_text(&c->text), c->text.size));
    for (g->index = 0; !c->is_open && g->index < c->messages.count; g->index++) {
        jinja_value turn = c->messages.items[g->index];
        if ((wanted && !wanted[g->index]) || !jinja_is_word(jinja_member(turn, "role"), "assistant"))
            continue;
        jinja_value *name = last_call_name(turn);
        TRY(name ? find_calls(g, name) : find_reply(g));
        TRY(find_start(g, name != NULL));
        memset(g->graded.data + g->start, 1, g->end - g->start);
        g->floor = g->end;
    }
    return DROVER_OK;
}

static drover_status encode(conversation *c, drover_status status, const bool *wanted,
                            const drover_chat_options *options, drover_tokens *out, drover_error *err) {
    grader g = {.chat = c, .add_generation_prompt = options && options->add_generation_prompt, .err = err};
    if (status == DROVER_OK)
        status = grade(&g, wanted);
    if (status == DROVER_OK)
        status = tokenizer_encode_graded(
            c->tokenizer, (text_piece){buffer_text(&c->text), BUFFER_ITEMS(&g.graded, uint8_t), c->text.size},
            out, err);
    buffer_free(&g.renderings[0]);
    buffer_free(&g.renderings[1]);
    buffer_free(&g.graded);
    conversation_free(c);
    return status;
}

drover_status drover_tokenizer_encode_chat(drover_tokenizer *tokenizer, const drover_message *messages,
                                           size_t count, const drover_chat_options *options,
                                           drover_tokens *out, drover_error *err) {
    conversation c = {.tokenizer = tokenizer};
    return encode(&c, conversation_from_messages(&c, messages, count, options, err), NULL, options, out, err);
}

drover_status drover_tokenizer_encode_conversation(drover_tokenizer *tokenizer,
                                                   const drover_conversation *chat,
                                                   const drover_chat_options *options, drover_tokens *out,
                                                   drover_error *err) {
    conversation c = {.tokenizer = tokenizer};
    c.is_open = chat->continue_final_message;
    return encode(&c, conversation_from_json(&c, chat, options, err), chat->graded, options, out, err);
}
