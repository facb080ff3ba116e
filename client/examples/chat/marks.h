/* The marks by which other tools say that a turn or a row is not to be learnt. What is understood is taken.
 */
#ifndef DROVER_CLIENT_EXAMPLES_CHAT_MARKS_H
#define DROVER_CLIENT_EXAMPLES_CHAT_MARKS_H

#include "client/data/data.h"

typedef enum { MARK_NONE, MARK_LEARN, MARK_SKIP } mark;

/* The columns that may mark a row, up to NULL. */
extern const char *const MARK_ROW_COLUMNS[];

/* Of an assistant's turn, or of a part of one. What cannot be honoured, such as half a weight, is an error.
 */
drover_status marks_of_reply(const data_value *turn, mark *out, drover_error *err);
/* Other turns are never graded, so a mark that says so is taken. */
void marks_of_other_turn(const data_value *turn);
/* The column, not yet taken, that says not to learn the row, or NULL. A `label` does so only for a row with a
 * reply, and only as false: a text's label, or a number, is a class. */
const data_value *marks_of_row(const data_value *row, bool has_reply);

#endif
