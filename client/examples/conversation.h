/* The turns of a row in any shape: its system text, its history, its prompt and its reply. */
#ifndef DROVER_CLIENT_EXAMPLES_CONVERSATION_H
#define DROVER_CLIENT_EXAMPLES_CONVERSATION_H

#include "client/examples/chat/chat.h"

/* Where a row's parts are. Each is text or turns, and any may be NULL. */
typedef struct {
    const data_value *system, *history;
    const data_value *turns; /* A whole chat, in which every reply is learnt. */
    const data_value *prompt, *reply;
    const data_value *reasoning; /* Of a reply that is text. */
    bool preferred;              /* `reply` is the chosen one of two. */
    const data_value *rejected;  /* The other, which shows where a prompt ends that neither sets apart. */
} conversation_parts;

/* Gives the reader its turns. Those of a prompt are not learnt. */
drover_status conversation_assemble(chat_reader *c, const conversation_parts *parts);

#endif
