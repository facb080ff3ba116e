/* Describes a tokenizer for llama.cpp, which reads no pipeline: it has byte-level BPE, with split patterns
 * that it knows by name, and SentencePiece's BPE. */
#include "engine/export/exporter.h"

#include "engine/text/tokenizer.h"
#include "engine/text/unicode.h"

#include <stdio.h>
#include <string.h>

/* The numbers are the format's. */
enum { TOKEN_NORMAL = 1, TOKEN_UNKNOWN, TOKEN_CONTROL, TOKEN_USER_DEFINED, TOKEN_UNUSED, TOKEN_BYTE };

#define CAPITALS "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define SMALL "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
/* Words end where small letters give way to capitals. */
#define CASED_PATTERN(tail, digits)                                                                          \
    LEAD CAPITALS "*" SMALL "+" tail "|" LEAD CAPITALS "+" SMALL "*" tail "|" digits                         \
                  "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n/]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

static drover_status refuse(const exporter *e, const char *part) {
    return error_input(e->err, "llama.cpp cannot follow this tokenizer's %s", part);
}

static bool holds(const buffer *b, const char *text) {
    return b->size == strlen(text) && memcmp(b->data, text, b->size) == 0;
}

/* ---- Byte-level BPE ---- */

/* NULL if llama.cpp has none that is the same. */
static const char *split_name(const drover_tokenizer *t) {
    const pretokenizer *p = &t->pretokenizer;
    if (p->count == 0 || p->add_prefix_space)
        return NULL;
    const pretokenizer_step *last = &p->steps[p->count - 1];
    /* Keeping the matches is the same as dropping what is between them, where nothing is. */
    if (last->behavior != (last->invert ? SPLIT_REMOVED : SPLIT_ISOLATED))
        return NULL;
    if (p->count > 1)
        return p->count == 2 && p->steps->pattern.character_class == UNICODE_NUMERIC &&
                       p->steps->behavior == SPLIT_ISOLATED && last->pattern.kind == PATTERN_GPT2
                   ? "smollm"
                   : NULL;
    switch (last->pattern.kind) {
    case PATTERN_GPT2: return "gpt-2";
    case PATTERN_QWEN2: return "qwen2";
    case PATTERN_LLAMA3: return t->model.bpe.ignore_merges ? "llama-bpe" : "smaug-bpe";
    default:
        if (holds(&last->pattern.source, CASED_PATTERN("(?i:'s|'t|'re|'ve|'m|'ll|'d)?", "\\p{N}{1,3}")))
            return "gpt-4o";
        return holds(&last->pattern.source, CASED_PATTERN("", "\\p{N}")) ? "tekken" : NULL;
    }
}

static drover_status describe_byte_level(exporter *e, const drover_tokenizer *t) {
    const normalizer *n = &t->normalizer;
    const char *split = split_name(t);
    /* llama.cpp skips NFC, in its own conversions too. Most text is in that form already. */
    if (n->count && (n->count != 2 || n->steps[0] != STEP_DECOMPOSE || n->steps[1] != STEP_COMPOSE))
        return refuse(e, "normalizer");
    if (!split)
        return refuse(e, "pre-tokenizer");
    if (t->model.bpe.ignore_merges != (strcmp(split, "llama-bpe") == 0 || strcmp(split, "tekken") == 0))
        export_warn(
            e, "llama.cpp's \"%s\" does not follow this ignore_merges, so it may cut rare words otherwise",
            split);
    gguf_set_text(&e->header, "tokenizer.ggml.model", "gpt2");
    gguf_set_text(&e->header, "tokenizer.ggml.pre", split);
    buffer items = {0}, pair = {0};
    size_t count = 0, length;
    for (size_t i = 0; i < BUFFER_COUNT(&t->model.bpe.merges, bpe_merge); i++) {
        const bpe_merge *merge = &BUFFER_ITEMS(&t->model.bpe.merges, bpe_merge)[i];
        if (merge->rank != i) /* It is listed again later, which is the rank that counts. */
            continue;
        pair.size = 0;
        buffer_printf(&pair, "%s %s", vocabulary_token(&t->model.vocabulary, merge->left, &length),
                      vocabulary_token(&t->model.vocabulary, merge->right, &length));
        gguf_append_string(&items, buffer_text(&pair), pair.size);
        count++;
    }
    items.failed |= pair.failed;
    buffer_free(&pair);
    gguf_set_array(&e->header, "tokenizer.ggml.merges", GGUF_STRING, count, &items);
    return DROVER_OK;
}

/* ---- SentencePiece's BPE ---- */

/* llama.cpp makes first the token of highest score, from any two that spell it. */
static void set_scores(exporter *e, const token_model *m) {
    size_t count = e->spec->info.vocab_size;
    buffer items = {0};
    float *scores = buffer_push(&items, count * sizeof *scores);
    for (size_t id = 0; scores && id < count; id++)
        scores[id] = -1e9F;
    for (size_t i = 0; scores && i < BUFFER_COUNT(&m->bpe.merges, bpe_merge); i++) {
        const bpe_merge *merge = &BUFFER_ITEMS(&m->bpe.merges, bpe_merge)[i];
        if ((size_t)merge->id < count && -(float)merge->rank > scores[merge->id])
            scores[merge->id] = -(float)merge->rank;
    }
    gguf_set_array(&e->header, "tokenizer.ggml.scores", GGUF_F32, count, &items);
}

static drover_status describe_spelt(exporter *e, const drover_tokenizer *t) {
    bool prefixed = false, marked = false;
    for (size_t i = 0; i < t->normalizer.count; i++) {
        const normalizer_operands *o = &t->normalizer.operands[i];
        bool prepends = t->normalizer.steps[i] == STEP_PREPEND;
        if (!holds(&o->content, UNICODE_METASPACE) || (!prepends && !holds(&o->pattern.source, " ")))
            return refuse(e, "normalizer");
        prefixed |= prepends;
        marked |= !prepends;
    }
    for (const pretokenizer_step *step = t->pretokenizer.steps;
         step < t->pretokenizer.steps + t->pretokenizer.count; step++) {
        /* Gemma splits on spaces, when none is left. */
        if (step->marks ? !step->only_marks || !holds(&step->pattern.source, UNICODE_METASPACE)
                        : !marked || !holds(&step->pattern.source, " "))
            return refuse(e, "pre-tokenizer");
        marked |= step->marks != MARK_NOTHING;
        prefixed |= step->marks >= MARK_FIRST_PIECE;
        if (step->marks == MARK_FIRST_PIECE)
            export_warn(
                e,
                "llama.cpp puts a space after each special token of a prompt, and this tokenizer does not");
    }
    for (int byte = 0; byte < 256; byte++)
        if (t->model.byte_ids[byte] < 0)
            return refuse(e, "BPE, which has no byte_fallback");
    if (!marked)
        return refuse(e, "pre-tokenizer");
    gguf_set_text(&e->header, "tokenizer.ggml.model", "llama");
    gguf_set_text(&e->header, "tokenizer.ggml.pre", "default");
    gguf_set_flag(&e->header, "tokenizer.ggml.add_space_prefix", prefixed);
    set_scores(e, &t->model);
    return DROVER_OK;
}

/* ---- Tokens ---- */

static int32_t token_type(const drover_tokenizer *t, int32_t id, size_t length) {
    const added_token *added = added_tokens_get(&t->added, id);
    if (token_model_is_spelt(&t->model) && id == drover_tokenizer_special_id(t, DROVER_TOKEN_UNK))
        return TOKEN_UNKNOWN;
    if (added)
        return added->special ? TOKEN_CONTROL : TOKEN_USER_DEFINED;
    bool is_byte =
        !t->model.byte_level && id != t->model.unknown_id && token_model_spelt_bytes(&t->model, id) != length;
    return is_byte ? TOKEN_BYTE : TOKEN_NORMAL;
}

/* One for each row of the embeddings, of which a model often has more than its tokenizer has tokens. */
static void set_tokens(exporter *e, const drover_tokenizer *t) {
    buffer tokens = {0}, types = {0};
    for (int32_t id = 0; (uint32_t)id < e->spec->info.vocab_size; id++) {
        size_t length;
        const char *token = vocabulary_token(&t->added.vocabulary, id, &length);
        token = token ? token : vocabulary_token(&t->model.vocabulary, id, &length);
        int32_t type = token ? token_type(t, id, length) : TOKEN_UNUSED;
        char filler[24];
        if (!token)
            length = (size_t)snprintf(filler, sizeof filler, "[PAD%d]", id);
        gguf_append_string(&tokens, token ? token : filler, length);
        buffer_append(&types, &type, sizeof type);
    }
    gguf_set_array(&e->header, "tokenizer.ggml.tokens", GGUF_STRING, e->spec->info.vocab_size, &tokens);
    gguf_set_array(&e->header, "tokenizer.ggml.token_type", GGUF_I32, e->spec->info.vocab_size, &types);
}

static bool is_embedded(const exporter *e, int32_t id) {
    return id >= 0 && (uint32_t)id < e->spec->info.vocab_size;
}

static void set_id(exporter *e, const char *role, int32_t id) {
    char key[64];
    snprintf(key, sizeof key, "tokenizer.ggml.%s_token_id", role);
    if (is_embedded(e, id))
        gguf_set_count(&e->header, key, (uint64_t)id);
}

/* llama.cpp stops at three roles. The first is the tokenizer's own, since the chat template reads it. */
static void set_stop_tokens(exporter *e, const drover_tokenizer *t) {
    static const char *const ROLES[] = {"eos", "eot", "eom"};
    int32_t chosen[ARRAY_COUNT(ROLES)] = {-1, -1, -1};
    for (size_t i = 0, count = 0; i <= e->options->stop_token_count; i++) {
        int32_t id = i ? e->options->stop_tokens[i - 1] : drover_tokenizer_special_id(t, DROVER_TOKEN_EOS);
        if (!is_embedded(e, id) || id == chosen[0] || id == chosen[1] || id == chosen[2])
            continue;
        if (count == ARRAY_COUNT(ROLES)) {
            export_warn(e, "GGUF holds three stop tokens, so token %d is not among them", id);
            continue;
        }
        set_id(e, ROLES[count], id);
        chosen[count++] = id;
    }
}

static drover_status set_roles(exporter *e, const drover_tokenizer *t) {
    const token_layout *layout = &t->postprocessor.single;
    int32_t first = layout->items[0].id, last = layout->items[layout->count - 1].id;
    if (layout->count != 1U + (first >= 0) + (last >= 0) ||
        (last >= 0 && last != drover_tokenizer_special_id(t, DROVER_TOKEN_EOS)))
        return refuse(e, "post-processor");
    gguf_set_flag(&e->header, "tokenizer.ggml.add_bos_token", first >= 0);
    gguf_set_flag(&e->header, "tokenizer.ggml.add_eos_token", last >= 0);
    /* Without one, llama.cpp takes token 11 for the BOS. */
    int32_t bos = first >= 0 ? first : drover_tokenizer_special_id(t, DROVER_TOKEN_BOS);
    set_id(e, "bos", bos >= 0 ? bos : drover_tokenizer_special_id(t, DROVER_TOKEN_EOS));
    set_id(e, "unknown", drover_tokenizer_special_id(t, DROVER_TOKEN_UNK));
    set_id(e, "padding", drover_tokenizer_special_id(t, DROVER_TOKEN_PAD));
    set_stop_tokens(e, t);
    return DROVER_OK;
}

/* The file has no place for an added token's flags. llama.cpp strips the space after special tokens if the
 * model's name says Phi-3, and then needs that family's tokens. */
static void set_name(exporter *e, const drover_tokenizer *t) {
    size_t stripping = 0, others = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&t->added.by_id, added_token); i++) {
        const added_token *token = &BUFFER_ITEMS(&t->added.by_id, added_token)[i];
        stripping += token->rstrip;
        others += token->lstrip || token->single_word;
    }
    static const char *const NEEDED[] = {"<unk>", "<s>", "</s>", "<|endoftext|>"};
    bool as_phi3 = stripping && strcmp(e->header.architecture, "phi3") == 0;
    for (size_t i = 0; i < ARRAY_COUNT(NEEDED); i++)
        as_phi3 &= is_embedded(e, drover_tokenizer_token_id(t, NEEDED[i]));
    if (as_phi3)
        gguf_set_text(&e->header, "general.name", "phi3");
    if (others || (stripping && !as_phi3))
        export_warn(e, "llama.cpp ignores the lstrip, rstrip and single_word of added tokens");
}

/* ---- The chat template ---- */

/* As JSON, but for Jinja's word for null. */
static void append_literal(buffer *out, json_t *value) {
    const char *key;
    json_t *item;
    size_t i = 0;
    if (json_is_array(value)) {
        buffer_append_byte(out, '[');
        json_array_foreach(value, i, item) {
            buffer_append_text(out, i ? ", " : "");
            append_literal(out, item);
        }
        buffer_append_byte(out, ']');
    } else if (json_is_object(value)) {
        buffer_append_byte(out, '{');
        json_object_foreach(value, key, item) {
            buffer_append_text(out, i++ ? ", " : "");
            json_write_string(out, key, strlen(key));
            buffer_append_text(out, ": ");
            append_literal(out, item);
        }
        buffer_append_text(out, " }");
    } else if (json_is_null(value)) {
        buffer_append_text(out, "none");
    } else {
        json_write(out, value, 0);
    }
}

/* Jinja's constants take no value, and the last two are the caller's, as they were in training. */
static bool can_be_set(const char *name) {
    static const char *const TAKEN[] = {"true",  "false", "none",     "True",
                                        "False", "None",  "messages", "add_generation_prompt"};
    for (size_t i = 0; i < ARRAY_COUNT(TAKEN); i++)
        if (strcmp(name, TAKEN[i]) == 0)
            return false;
    return name[0] && !(name[0] >= '0' && name[0] <= '9') &&
           !name[strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789")];
}

static drover_status set_chat_template(exporter *e, const drover_tokenizer *t) {
    const char *given = e->options->chat_variables_json, *key;
    json_t *variables = NULL, *value;
    if (given)
        TRY(json_parse("the chat template's variables", given, strlen(given), &variables, e->err));
    buffer source = {0};
    json_object_foreach(variables, key, value) {
        if (!can_be_set(key)) {
            export_warn(
                e, "the chat template in the file cannot set the variable \"%.100s\", so that is left out",
                key);
            continue;
        }
        buffer_printf(&source, "{%% set %s = ", key);
        append_literal(&source, value);
        buffer_append_text(&source, " %}\n");
    }
    json_decref(variables);
    buffer_append(&source, t->template_source, t->template_length);
    gguf_set_text(&e->header, "tokenizer.chat_template", buffer_text(&source));
    drover_status status = buffer_status(&source, e->err);
    buffer_free(&source);
    return status;
}

drover_status export_vocabulary(exporter *e, const drover_tokenizer *tokenizer) {
    if (tokenizer->model.kind != &BPE_MODEL)
        return error_input(e->err, "only BPE tokenizers are exported, and this one is %s",
                           tokenizer->model.kind->type);
    TRY(tokenizer->model.byte_level ? describe_byte_level(e, tokenizer) : describe_spelt(e, tokenizer));
    set_tokens(e, tokenizer);
    TRY(set_roles(e, tokenizer));
    set_name(e, tokenizer);
    return tokenizer->template_source ? set_chat_template(e, tokenizer) : DROVER_OK;
}
