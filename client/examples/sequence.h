/* One row for language modelling as tokens, each graded or not, and what becomes of it: an example, or a
 * count under the reason that it was dropped. Tokens are graded by their position, never by their id. */
#ifndef DROVER_CLIENT_EXAMPLES_SEQUENCE_H
#define DROVER_CLIENT_EXAMPLES_SEQUENCE_H

#include "client/examples/builder.h"
#include "client/examples/conversation.h"

typedef enum {
    DROP_MARKED_ROW,
    DROP_MARKED_TURNS,
    DROP_NO_REPLY,
    DROP_EMPTY,
    DROP_NO_PROMPT,
    DROP_CAUSES
} drop_cause;

/* Set the first two and leave the rest zero. */
typedef struct {
    examples_builder *b;
    int32_t stop_token; /* -1: the template's in a chat, and the tokenizer's EOS elsewhere. */

    buffer ids, graded, input, reference;
    /* Of a pair: its prompt alone, and its chosen side while the rejected one is in `ids` and `reference`. */
    buffer prompt_ids, chosen_ids, chosen_reference;
    size_t equal_pairs, merged_prompts;
    bool implicit_prompts;               /* They were cut from the replies, perhaps within a word. */
    size_t dropped[DROP_CAUSES];         /* Rows that max_length left nothing of are counted in the set. */
    size_t empty_prompts, empty_replies; /* Among texts, where a column may have been left blank. */
    char mark[64];                       /* The column that marked the first such row. */
} sequence;

/* Each appends an example, or counts a drop. Under prompts_only a reply is left off, and may be NULL. */
drover_status sequence_add_text(sequence *s, const data_value *row, const data_value *text);
drover_status sequence_add_pair(sequence *s, const data_value *row, const data_value *prompt,
                                const data_value *reply);
drover_status sequence_add_segments(sequence *s, const data_value *row, const data_value *segments);
drover_status sequence_add_chat(sequence *s, const data_value *row, chat_reader *chat);
/* Each appends the two examples of a preference pair, or counts a drop. `sides` differ in their reply. */
drover_status sequence_add_text_preference(sequence *s, const data_value *row,
                                           const conversation_parts sides[2]);
drover_status sequence_add_chat_preference(sequence *s, const data_value *row, chat_reader *chat,
                                           const conversation_parts sides[2]);
void sequence_drop_marked(sequence *s, const char *column);

/* After the last row: warns of the drops. No example at all is an error. */
drover_status sequence_finish(sequence *s);
void sequence_free(sequence *s);

#endif
