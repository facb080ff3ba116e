#include "client/examples/mnli_prompt.h"

#include <string.h>

#include "client/tasks/python.h"

#define HARNESS_PROMPT "{premise}\nQuestion: {hypothesis} True, False or Neither?\nAnswer:"

static size_t character_start(const char *text, size_t at) {
    while (at && (text[at] & 0xc0) == 0x80)
        at--;
    return at;
}

drover_status mnli_prompt_open(mnli_prompt *prompt, drover_tokenizer *tokenizer, const char *text,
                               drover_error *err) {
    *prompt = (mnli_prompt){.tokenizer = tokenizer, .harness = !text};
    text = text ? text : HARNESS_PROMPT;
    size_t length = python_stripped_length(text, strlen(text));
    prompt->spaces = text + length;
    if (!(text = arena_copy(&prompt->memory, text, length)))
        return error_memory(err);
    TRY(examples_template_parse(&prompt->memory, "template", text, &prompt->template, err));
    /* A template without the premise is a known baseline; one without either text is a slip. */
    for (const examples_template *part = prompt->template; part->field; part = part->next)
        if (data_same_name(part->field, "premise") || data_same_name(part->field, "hypothesis"))
            return DROVER_OK;
    return error_input(err, "the template must use {premise} and {hypothesis}, whatever the file calls them");
}

void mnli_prompt_free(mnli_prompt *prompt) {
    arena_free(&prompt->memory);
    buffer_free(&prompt->text);
    buffer_free(&prompt->hypothesis);
}

/* The harness strips a hypothesis and ends it with a full stop. */
static drover_status tidy(buffer *out, data_value *hypothesis, drover_error *err) {
    const char *text = hypothesis->text;
    size_t length = python_stripped_length(text, hypothesis->length);
    for (size_t size; length && (size = python_space_at(text)); length -= size)
        text += size;
    out->size = 0;
    buffer_append(out, text, length);
    if (!length || text[length - 1] != '.')
        buffer_append_byte(out, '.');
    hypothesis->text = buffer_text(out);
    hypothesis->length = out->size;
    return buffer_status(out, err);
}

static drover_status encode(mnli_prompt *prompt, const data_value *row, drover_tokens *out,
                            drover_error *err) {
    TRY(examples_template_fill(prompt->template, row, &prompt->text, err));
    return drover_tokenizer_encode(prompt->tokenizer, prompt->text.data, prompt->text.size, true, out, err);
}

/* Shortens `part` of the row, which is too long, by bisection: to a start that fits, or else to nothing. */
static drover_status shorten(mnli_prompt *prompt, const data_value *row, data_value *part, size_t max_tokens,
                             drover_tokens *out, drover_error *err) {
    size_t fits = 0, too_long = part->length;
    while (fits + 1 < too_long) {
        size_t middle = fits + (too_long - fits) / 2;
        part->length = character_start(part->text, middle);
        TRY(encode(prompt, row, out, err));
        *(out->count <= max_tokens ? &fits : &too_long) = middle;
    }
    part->length = character_start(part->text, fits);
    return encode(prompt, row, out, err);
}

drover_status mnli_prompt_encode(mnli_prompt *prompt, const data_value *row, const data_value *premise,
                                 const data_value *hypothesis, size_t max_tokens, drover_tokens *out,
                                 drover_error *err) {
    data_value parts[] = {{.kind = DATA_TEXT,
                           .name = "premise",
                           .text = premise->text,
                           .length = premise->length,
                           .next = &parts[1]},
                          {.kind = DATA_TEXT,
                           .name = "hypothesis",
                           .text = hypothesis->text,
                           .length = hypothesis->length,
                           .next = row->first}};
    data_value named = {.kind = DATA_OBJECT, .text = "", .first = parts};
    if (prompt->harness)
        TRY(tidy(&prompt->hypothesis, &parts[1], err));
    TRY(encode(prompt, &named, out, err));
    size_t whole = out->count;
    for (size_t i = 0; max_tokens && out->count > max_tokens; i++) {
        if (i == ARRAY_COUNT(parts))
            return error_input(
                err, "max_length is %zu, but the prompt takes %zu tokens without its premise and hypothesis",
                max_tokens, out->count);
        TRY(shorten(prompt, &named, &parts[i], max_tokens, out, err));
    }
    out->truncated = whole - out->count;
    return DROVER_OK;
}

static drover_status find_answers(mnli_prompt *prompt, drover_tokens *tokens, int32_t answers[3],
                                  drover_error *err) {
    static const char *const words[] = {"True", "Neither", "False"};
    buffer *text = &prompt->text;
    for (const examples_template *part = prompt->template; part; part = part->next)
        buffer_printf(text, "%s%s", part->literal, part->field ? "It is." : "");
    TRY(buffer_status(text, err));
    TRY(drover_tokenizer_encode(prompt->tokenizer, text->data, text->size, true, tokens, err));
    size_t count = tokens->count, size = text->size;
    for (size_t i = 0; i < ARRAY_COUNT(words); i++) {
        buffer_resize(text, size);
        /* One space at the template's end is the answer's own. */
        buffer_printf(text, "%s %s", strcmp(prompt->spaces, " ") == 0 ? "" : prompt->spaces, words[i]);
        TRY(buffer_status(text, err));
        TRY(drover_tokenizer_encode(prompt->tokenizer, text->data, text->size, true, tokens, err));
        if (tokens->count != count + 1)
            return error_input(err,
                               "after the MNLI prompt, the answer ' %s' must be one token, but this "
                               "tokenizer makes it %zu%s",
                               words[i], tokens->count > count ? tokens->count - count : 0,
                               *prompt->spaces ? "; end the template without white space" : "");
        answers[i] = tokens->ids[count];
    }
    return DROVER_OK;
}

drover_status examples_mnli_answers(drover_tokenizer *tokenizer, const char *template_text,
                                    int32_t answers[3], drover_error *err) {
    mnli_prompt prompt;
    drover_tokens tokens = {0};
    drover_status status = mnli_prompt_open(&prompt, tokenizer, template_text, err);
    if (status == DROVER_OK)
        status = find_answers(&prompt, &tokens, answers, err);
    drover_tokens_free(&tokens);
    mnli_prompt_free(&prompt);
    return status;
}
