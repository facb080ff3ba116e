/* The layouts of rows for language modelling that are recognised by their columns. */
#ifndef DROVER_CLIENT_EXAMPLES_SHAPES_H
#define DROVER_CLIENT_EXAMPLES_SHAPES_H

#include "client/examples/builder.h"

typedef enum {
    SHAPE_CHAT,     /* Turns. */
    SHAPE_PAIR,     /* A prompt and a reply, each a text or turns. */
    SHAPE_ALPACA,   /* The same, with an optional input and a prompt around them. */
    SHAPE_TEXT,     /* One text, graded whole. */
    SHAPE_SEGMENTS, /* Texts in a list, each graded or not. */
    SHAPE_CHOSEN,   /* A preferred text or chat that holds its own prompt. */
} shape_kind;

typedef struct {
    const char *name; /* For people. */
    shape_kind kind;
    const char *column, *reply;
} shape;

/* The first shape that the row has, or an error. With prompts_only, the reply may be missing. */
drover_status shape_recognise(const examples_builder *b, const data_value *row, const shape **out);
/* Wants every column that tells a shape. */
drover_status shape_want_all(examples_builder *b);
/* Has the columns read that may go with any shape: tools, marks, earlier turns and so on. */
drover_status shape_allow_companions(examples_builder *b);
/* Of those, only the marks. */
drover_status shape_allow_marks(examples_builder *b);
/* A row that comes with pictures or sound cannot be learnt from its text alone. */
drover_status shape_refuse_media(const data_value *row, drover_error *err);

#endif
