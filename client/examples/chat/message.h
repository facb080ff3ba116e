/* Putting one message together, for turns.c: its text, its tool calls and its other keys. */
#ifndef DROVER_CLIENT_EXAMPLES_CHAT_MESSAGE_H
#define DROVER_CLIENT_EXAMPLES_CHAT_MESSAGE_H

#include "client/examples/chat/chat.h"

/* The turn is not yet among the reader's. */
drover_status message_begin(chat_reader *c, const char *role, chat_turn *turn);
/* Adds to the end of its content. */
drover_status message_add_text(chat_reader *c, chat_turn *turn, const char *text, size_t length);
/* Appends {"type": "function", "function": {"name", "arguments"}} for a call, a list of them, or the JSON
 * text of either. `owner` names the turn's column. */
drover_status message_add_calls(chat_reader *c, chat_turn *turn, const char *owner, const data_value *calls);
/* Gives `object` a member that is there for the template alone. Reasoning gets the name that the template has
 * for it. */
drover_status message_add_extra(chat_reader *c, data_value *object, const char *owner, const char *name,
                                const data_value *value);
/* The same for each member of `from` that nothing has taken. */
drover_status message_add_rest(chat_reader *c, data_value *object, const char *owner, const data_value *from);

#endif
