#include <string.h>

#include "client/examples/builder.h"

/* Reads up to and including the next field. */
static drover_status parse_part(arena *memory, const char *key, const char **text, char **literal,
                                examples_template *part, drover_error *err) {
    const char *at = *text;
    char *out = *literal;
    part->literal = out;
    while (*at && ((*at != '{' && *at != '}') || at[1] == *at)) {
        *out++ = *at;
        at += *at == '{' || *at == '}' ? 2 : 1;
    }
    *literal = out + 1;
    if (!*at)
        return DROVER_OK;
    size_t length = strcspn(at + 1, "{}\"\n");
    if (*at == '}' || !length || at[1 + length] != '}')
        return error_input(
            err, "%s has a brace that is no {column} field, at: %.20s; write a brace itself as {{ or }}", key,
            at);
    part->field = arena_copy(memory, at + 1, length);
    *text = at + length + 2;
    return arena_status(memory, err);
}

drover_status examples_template_parse(arena *memory, const char *key, const char *text,
                                      const examples_template **out, drover_error *err) {
    char *literals = arena_alloc(memory, strlen(text) + 1);
    for (;;) {
        examples_template *part = ARENA_NEW(memory, examples_template, 1);
        if (!part || !literals)
            return error_memory(err);
        *out = part;
        TRY(parse_part(memory, key, &text, &literals, part, err));
        if (!part->field)
            return DROVER_OK;
        out = &part->next;
    }
}

drover_status examples_template_open(examples_builder *b, const char *key, const char *text,
                                     const examples_template **out) {
    *out = NULL;
    if (text && examples_template_parse(&b->memory, key, text, out, b->err) != DROVER_OK)
        return error_wrap(b->err, "%s", b->dataset->where);
    for (const examples_template *part = *out; part && part->field; part = part->next)
        TRY(examples_want(b, part->field));
    return DROVER_OK;
}

drover_status examples_template_fill(const examples_template *template, const data_value *row, buffer *out,
                                     drover_error *err) {
    if (!buffer_reserve(out, 1))
        return error_memory(err);
    buffer_resize(out, 0);
    for (; template; template = template->next) {
        const data_value *value;
        buffer_append_text(out, template->literal);
        if (!template->field)
            break;
        TRY(data_need_column(row, template->field, &value, err));
        data_append(out, value);
        if (out->size > 2 * DATA_MAX_ROW_BYTES)
            return error_input(err, "the filled template is longer than 128 MiB");
    }
    return buffer_status(out, err);
}
