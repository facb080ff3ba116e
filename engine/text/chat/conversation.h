/* A conversation on its way through a tokenizer's chat template. Start from {.tokenizer = t}. It owns its
 * values and its text.
 */
#ifndef DROVER_ENGINE_TEXT_CHAT_CONVERSATION_H
#define DROVER_ENGINE_TEXT_CHAT_CONVERSATION_H

#include "engine/text/jinja/jinja.h"
#include "engine/text/tokenizer.h"

typedef struct {
    drover_tokenizer *tokenizer;
    arena memory;
    jinja_value messages;  /* A list of dicts. */
    jinja_value variables; /* The last two are add_generation_prompt and messages. */
    struct tm today;
    bool is_open; /* Its last message is to be continued, so it is a prompt, of which nothing is graded. */
    buffer text;  /* The whole, rendered. */
} conversation;

/* Both leave the rendered text in `c->text`. */
drover_status conversation_from_messages(conversation *c, const drover_message *messages, size_t count,
                                         const drover_chat_options *options, drover_error *err);
drover_status conversation_from_json(conversation *c, const drover_conversation *given,
                                     const drover_chat_options *options, drover_error *err);
void conversation_free(conversation *c);

/* Replaces `out` with the text of the first `count` messages. */
drover_status conversation_render(conversation *c, size_t count, bool add_generation_prompt, buffer *out,
                                  drover_error *err);

#endif
