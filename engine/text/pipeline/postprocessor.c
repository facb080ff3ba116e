#include "engine/text/pipeline/postprocessor.h"

#include "engine/text/spec.h"

enum { FIRST = LAYOUT_FIRST_TEXT, SECOND = LAYOUT_SECOND_TEXT };

static drover_status read_id(const json_t *value, size_t id_limit, int32_t *id, drover_error *err) {
    *id = (int32_t)json_integer_value(value);
    if (!json_is_integer(value) || (uint64_t)json_integer_value(value) >= id_limit)
        return error_input(err, "the post-processor adds a token that the vocabulary lacks");
    return DROVER_OK;
}

static drover_status add_item(token_layout *layout, int32_t id, const json_t *piece, drover_error *err) {
    json_int_t type_id = json_get_integer(piece, "type_id", 0);
    if (layout->count == LAYOUT_MAX_ITEMS || type_id < 0 || type_id > UINT8_MAX)
        return error_input(err, "the post-processor's template has more than %d items, or a type_id above %d",
                           LAYOUT_MAX_ITEMS, UINT8_MAX);
    layout->items[layout->count].id = id;
    layout->items[layout->count++].type_id = (uint8_t)type_id;
    return DROVER_OK;
}

static drover_status parse_layout(token_layout *layout, const json_t *spec, const char *key, size_t id_limit,
                                  drover_error *err) {
    const json_t *pieces = json_object_get(spec, key);
    if (json_array_size(pieces) == 0)
        return error_input(err, "the post-processor has no template for \"%s\"", key);
    layout->count = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *text = json_object_get(json_array_get(pieces, i), "Sequence");
        if (text) {
            TRY(add_item(layout, strcmp(json_get_text(text, "id", ""), "B") == 0 ? SECOND : FIRST, text,
                         err));
            continue;
        }
        const json_t *token = json_object_get(json_array_get(pieces, i), "SpecialToken");
        const char *name = json_get_text(token, "id", "");
        const json_t *ids =
            json_object_get(json_object_get(json_object_get(spec, "special_tokens"), name), "ids");
        if (!json_is_array(ids))
            return error_input(err, "the post-processor gives no id for \"%s\"", name);
        for (size_t j = 0; j < json_array_size(ids); j++) {
            int32_t id;
            TRY(read_id(json_array_get(ids, j), id_limit, &id, err));
            TRY(add_item(layout, id, token, err));
        }
    }
    for (size_t i = 0; i < layout->count; i++)
        if (layout->items[i].id == FIRST)
            return DROVER_OK;
    return error_input(err, "the post-processor's template for \"%s\" leaves out the text", key);
}

static drover_status parse_part(postprocessor *p, const json_t *spec, size_t id_limit, drover_error *err) {
    if (spec_is_absent(spec) || spec_is(spec, "ByteLevel"))
        return DROVER_OK;
    if (spec_is(spec, "Sequence")) {
        const json_t *parts = json_object_get(spec, "processors");
        for (size_t i = 0; i < json_array_size(parts); i++)
            TRY(parse_part(p, json_array_get(parts, i), id_limit, err));
        return DROVER_OK;
    }
    if (p->adds_tokens)
        return error_input(err, "more than one post-processor that adds tokens is not supported");
    p->adds_tokens = true;
    if (spec_is(spec, "TemplateProcessing")) {
        TRY(parse_layout(&p->single, spec, "single", id_limit, err));
        return parse_layout(&p->pair, spec, "pair", id_limit, err);
    }
    if (!spec_is(spec, "BertProcessing") && !spec_is(spec, "RobertaProcessing"))
        return spec_unsupported(err, "post-processor", spec);
    int32_t cls, sep;
    TRY(read_id(json_array_get(json_object_get(spec, "cls"), 1), id_limit, &cls, err));
    TRY(read_id(json_array_get(json_object_get(spec, "sep"), 1), id_limit, &sep, err));
    p->single = (token_layout){{{cls, 0}, {FIRST, 0}, {sep, 0}}, 3};
    if (spec_is(spec, "BertProcessing"))
        p->pair = (token_layout){{{cls, 0}, {FIRST, 0}, {sep, 0}, {SECOND, 1}, {sep, 1}}, 5};
    else
        p->pair = (token_layout){{{cls, 0}, {FIRST, 0}, {sep, 0}, {sep, 0}, {SECOND, 0}, {sep, 0}}, 6};
    return DROVER_OK;
}

drover_status postprocessor_parse(postprocessor *p, const json_t *spec, size_t id_limit, drover_error *err) {
    *p = (postprocessor){.single = {{{FIRST, 0}}, 1}, .pair = {{{FIRST, 0}, {SECOND, 1}}, 2}};
    return parse_part(p, spec, id_limit, err);
}

void postprocessor_surround(postprocessor *p, int32_t bos, int32_t eos, uint8_t second_type_id) {
    token_layout *pair = &p->pair;
    pair->count = 0;
    for (int second = 0; second < 2; second++) {
        p->single = *pair;
        const int32_t ids[] = {bos, second ? SECOND : FIRST, eos};
        for (size_t i = 0; i < ARRAY_COUNT(ids); i++) {
            pair->items[pair->count].id = ids[i];
            pair->items[pair->count].type_id = second ? second_type_id : 0;
            pair->count += i == 1 || ids[i] >= 0;
        }
    }
}
