/* Reads SentencePiece's .model file, a protobuf message. It has the pieces and their scores; the rest of the
 * tokenizer is described here as transformers' class for the family would build it. */
#include <math.h>
#include <openssl/evp.h>
#include <stdlib.h>

#include "common/file.h"
#include "common/text.h"
#include "engine/text/spec.h"
#include "engine/text/tokenizer.h"
#include "engine/text/unicode.h"

enum {
    PIECE_NORMAL = 1,
    PIECE_CONTROL = 3,
    PIECE_USER_DEFINED = 4,
    MODEL_UNIGRAM = 1,
    MODEL_BPE = 2,
    MAX_PIECE_BYTES = 255
};

typedef struct {
    const char *at, *end;
} wire;

typedef struct {
    uint64_t number, value;
    wire bytes;
} field;

typedef struct {
    const char *text;
    size_t length;
    float score;
    uint64_t type;
    int32_t id;
} piece;

typedef struct {
    buffer file, pieces;
    uint64_t model_type;
    wire charsmap;
    bool broken;
} model_file;

static uint64_t read_varint(model_file *f, wire *w) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64 && w->at < w->end; shift += 7) {
        value |= (uint64_t)(*w->at & 0x7F) << shift;
        if (!(*w->at++ & 0x80))
            return value;
    }
    f->broken = true;
    return 0;
}

/* False at the end of the message, or once the file is broken. */
static bool read_field(model_file *f, wire *w, field *out) {
    if (f->broken || w->at == w->end)
        return false;
    uint64_t tag = read_varint(f, w), type = tag & 7;
    *out = (field){.number = tag >> 3, .value = type == 0 || type == 2 ? read_varint(f, w) : 0};
    uint64_t size = type == 0 ? 0 : type == 1 ? 8 : type == 2 ? out->value : type == 5 ? 4 : UINT64_MAX;
    f->broken |= size > (uint64_t)(w->end - w->at);
    out->bytes = (wire){w->at, f->broken ? w->at : w->at + size};
    w->at = out->bytes.end;
    return !f->broken;
}

static void read_piece(model_file *f, wire w) {
    piece p = {.text = "", .type = PIECE_NORMAL};
    for (field part; read_field(f, &w, &part);) {
        size_t size = (size_t)(part.bytes.end - part.bytes.at);
        if (part.number == 1)
            p.text = part.bytes.at, p.length = size;
        else if (part.number == 2 && size == sizeof p.score)
            memcpy(&p.score, part.bytes.at, size);
        else if (part.number == 3)
            p.type = part.value;
    }
    f->broken |= p.length == 0 || text_utf8_prefix(p.text, p.length) < p.length || isnan(p.score);
    buffer_append(&f->pieces, &p, sizeof p);
}

static drover_status read_file(model_file *f, const char *path, drover_error *err) {
    TRY(file_read(path, TOKENIZER_MAX_FILE_BYTES, &f->file, err));
    TRY(tokenizer_refuse_pointer(path, &f->file, err));
    wire w = {buffer_text(&f->file), buffer_text(&f->file) + f->file.size};
    f->model_type = MODEL_UNIGRAM;
    bool whole = false; /* A file that was cut between two pieces lacks what follows them. */
    /* The fields are 1, pieces; 2, the trainer's settings; and 3, the normalizer's. */
    for (field top, inner;
         read_field(f, &w, &top) && BUFFER_COUNT(&f->pieces, piece) <= VOCABULARY_MAX_IDS;) {
        whole |= top.number == 3;
        if (top.number == 1)
            read_piece(f, top.bytes);
        while ((top.number == 2 || top.number == 3) && read_field(f, &top.bytes, &inner)) {
            f->model_type = top.number == 2 && inner.number == 3 ? inner.value : f->model_type;
            f->charsmap = top.number == 3 && inner.number == 2 ? inner.bytes : f->charsmap;
        }
    }
    TRY(buffer_status(&f->pieces, err));
    if (BUFFER_COUNT(&f->pieces, piece) > VOCABULARY_MAX_IDS)
        return error_input(err, "%s has more than %d tokens", path, VOCABULARY_MAX_IDS);
    if (f->broken || !whole || BUFFER_COUNT(&f->pieces, piece) < 4)
        return error_input(err, "%s is truncated, or is not a SentencePiece model", path);
    BUFFER_EACH (const piece, p, &f->pieces)
        if (p->length > MAX_PIECE_BYTES)
            return error_input(err, "%s has a token of more than %d bytes", path, MAX_PIECE_BYTES);
    /* Its limit is on the base64, of which three copies would be made first. */
    if (f->model_type == MODEL_UNIGRAM && f->charsmap.end - f->charsmap.at > CHARSMAP_MAX_BASE64_BYTES)
        return error_input(err, "%s: the precompiled_charsmap is longer than %d MiB", path,
                           CHARSMAP_MAX_BASE64_BYTES >> 20);
    return DROVER_OK;
}

static drover_status add_word(token_model *m, const char *word, drover_error *err) {
    return unigram_add_token(m, word, strlen(word), 0, err);
}

static size_t extra_id_count(const tokenizer_settings *s) {
    return s->family == FAMILY_T5 ? (size_t)fmin(fmax(json_get_double(s->config, "extra_ids", 100), 0), 10000)
                                  : 0;
}

static drover_status add_pieces(token_model *m, model_file *f, const tokenizer_settings *s,
                                drover_error *err) {
    /* XLM-RoBERTa keeps fairseq's ids: these four in place of the first three, and a mask at the end. */
    static const char *const FAIRSEQ[] = {"<s>", "<pad>", "</s>", "<unk>"};
    bool shifted = s->family == FAMILY_XLM_ROBERTA;
    for (size_t i = 0; shifted && i < ARRAY_COUNT(FAIRSEQ); i++)
        TRY(add_word(m, FAIRSEQ[i], err));
    for (size_t i = shifted ? 3 : 0; i < BUFFER_COUNT(&f->pieces, piece); i++) {
        piece *p = &BUFFER_ITEMS(&f->pieces, piece)[i];
        p->id = (int32_t)vocabulary_id_limit(&m->vocabulary);
        TRY(unigram_add_token(m, p->text, p->length, p->score, err));
    }
    for (size_t i = extra_id_count(s); i-- > 0;) {
        char word[48];
        snprintf(word, sizeof word, "<extra_id_%zu>", i);
        TRY(add_word(m, word, err));
    }
    return shifted ? add_word(m, "<mask>", err) : DROVER_OK;
}

static int compare_scores(const void *left, const void *right) {
    const piece *a = left, *b = right;
    return a->score != b->score ? (a->score < b->score) - (a->score > b->score) : a->id - b->id;
}

/* Any two tokens that spell a piece may merge. The best score goes first, and of equals the leftmost. */
static drover_status add_merges(token_model *m, model_file *f, drover_error *err) {
    piece *pieces = BUFFER_ITEMS(&f->pieces, piece);
    size_t count = BUFFER_COUNT(&f->pieces, piece);
    qsort(pieces, count, sizeof *pieces, compare_scores);
    uint32_t rank = 0, code;
    for (const piece *p = pieces; p < pieces + count; p++) {
        rank += p > pieces && p->score != p[-1].score;
        for (size_t cut = 0;
             p->type == PIECE_NORMAL && (cut += unicode_decode(p->text + cut, &code)) < p->length;)
            if (vocabulary_find(&m->vocabulary, p->text, cut) >= 0 &&
                vocabulary_find(&m->vocabulary, p->text + cut, p->length - cut) >= 0)
                TRY(bpe_add_ranked_merge(m, p->text, cut, p->length, rank, err));
    }
    return DROVER_OK;
}

#define STEP(type, rest) "{\"type\": \"" type "\"" rest "}"
#define REPLACE(kind, pattern, content)                                                                      \
    STEP("Replace", ", \"pattern\": {\"" kind "\": \"" pattern "\"}, \"content\": \"" content "\"")
#define METASPACE STEP("Metaspace", ", \"prepend_scheme\": \"%s\", \"split\": %s")
#define STRIP_RIGHT STEP("Strip", ", \"strip_left\": false")

static void describe_normalizers(buffer *out, const model_file *f, const tokenizer_settings *s) {
    size_t size = f->model_type == MODEL_UNIGRAM ? (size_t)(f->charsmap.end - f->charsmap.at) : 0;
    if (s->family == FAMILY_DEBERTA && spec_get_flag(s->config, "do_lower_case", false))
        buffer_append_text(out, STEP("Lowercase", "") ",");
    if (size > 0) {
        buffer_append_text(out, "{\"type\": \"Precompiled\", \"precompiled_charsmap\": \"");
        uint8_t *base64 = buffer_push(out, (size + 2) / 3 * 4);
        if (base64)
            EVP_EncodeBlock(base64, (const uint8_t *)f->charsmap.at, (int)size);
        buffer_append_text(out, "\"},");
    }
    buffer_append_text(out, s->family == FAMILY_GEMMA     ? REPLACE("String", " ", UNICODE_METASPACE)
                            : s->family != FAMILY_DEBERTA ? "null"
                            : size > 0                    ? STRIP_RIGHT "," REPLACE("Regex", " {2,}", " ")
                                                          : REPLACE("Regex", "\\\\s{2,}|[\\\\n\\\\r\\\\t]",
                                                                    " ") "," STEP("NFC", "") "," STRIP_RIGHT);
}

/* Writes what tokenizer.json would have, less the vocabulary and the tokens round a text. */
static void describe(buffer *out, const drover_tokenizer *t, const model_file *f,
                     const tokenizer_settings *s) {
    bool spaced = s->family == FAMILY_T5 || spec_get_flag(s->config, "add_prefix_space", true),
         bpe = f->model_type == MODEL_BPE;
    const char *scheme = !spaced ? (s->family == FAMILY_DEBERTA ? "first" : "never")
                         : s->family == FAMILY_LLAMA && !spec_get_flag(s->config, "legacy", false) ? "first"
                                                                                                   : "always";
    buffer_append_text(out, "{\"normalizer\": {\"type\": \"Sequence\", \"normalizers\": [");
    describe_normalizers(out, f, s);
    buffer_append_text(out, "]}, \"pre_tokenizer\": {\"type\": \"Sequence\", \"pretokenizers\": [");
    buffer_append_text(out, s->family == FAMILY_T5 || s->family == FAMILY_XLM_ROBERTA
                                ? STEP("WhitespaceSplit", "")
                            : spec_get_flag(s->config, "split_by_punct", false) ? STEP("Punctuation", "")
                                                                                : "null");
    if (s->family != FAMILY_GEMMA)
        buffer_printf(out, "," METASPACE, scheme, bpe ? "false" : "true");
    buffer_append_text(out, "]}, \"decoder\": {\"type\": \"Sequence\", \"decoders\": [");
    if (bpe)
        buffer_printf(out,
                      REPLACE("String", UNICODE_METASPACE, " ") "," STEP("ByteFallback", "") "," STEP(
                          "Fuse", "") "," STEP("Strip", ", \"start\": %d"),
                      spaced && s->family != FAMILY_GEMMA);
    else
        buffer_printf(out, METASPACE, scheme, "true");
    buffer_printf(out,
                  "]}, \"model\": {\"unk_id\": %d, \"byte_fallback\": %s, \"fuse_unk\": true, \"unk_token\": "
                  "\"<unk>\"}}",
                  drover_tokenizer_special_id(t, DROVER_TOKEN_UNK), bpe ? "true" : "false");
}

/* Unigram's user-defined pieces need no help to stay whole. */
static drover_status add_reserved_pieces(drover_tokenizer *t, const model_file *f,
                                         const tokenizer_settings *s, drover_error *err) {
    size_t count = BUFFER_COUNT(&f->pieces, piece);
    for (size_t i = 0; i < count + extra_id_count(s); i++) {
        piece p = i < count ? BUFFER_ITEMS(&f->pieces, piece)[i] : (piece){.type = PIECE_CONTROL};
        if (i >= count)
            p.text = vocabulary_token(&t->model.vocabulary, (int32_t)i, &p.length);
        added_token token = {p.text, p.length, vocabulary_find(&t->model.vocabulary, p.text, p.length),
                             .special = p.type == PIECE_CONTROL};
        if (token.id >= 0 && (token.special || (p.type == PIECE_USER_DEFINED && f->model_type == MODEL_BPE)))
            TRY(added_tokens_add(&t->added, token, err));
    }
    return DROVER_OK;
}

static drover_status build(drover_tokenizer *t, model_file *f, const drover_files *files,
                           const tokenizer_settings *s, drover_error *err) {
    bool bpe = s->family == FAMILY_LLAMA || s->family == FAMILY_GEMMA;
    if (f->model_type != (bpe ? MODEL_BPE : MODEL_UNIGRAM))
        return error_input(err, "its model is not %s, as its class %s needs", bpe ? "BPE" : "Unigram",
                           s->class_name);
    t->model.kind = bpe ? &BPE_MODEL : &UNIGRAM_MODEL;
    TRY(add_pieces(&t->model, f, s, err));
    TRY(bpe ? add_merges(&t->model, f, err) : DROVER_OK);
    TRY(settings_apply(s, files, t, err));
    buffer text = {0};
    json_t *pipeline = NULL;
    describe(&text, t, f, s);
    drover_status status =
        text.failed ? error_memory(err) : json_parse("its pipeline", text.data, text.size, &pipeline, err);
    if (status == DROVER_OK)
        status = tokenizer_complete(t, pipeline, files, s, err);
    json_decref(pipeline);
    buffer_free(&text);
    TRY(status);
    return add_reserved_pieces(t, f, s, err);
}

const char *tokenizer_find_sentencepiece(const drover_files *files) {
    static const char *const NAMES[] = {"tokenizer.model", "spiece.model", "sentencepiece.bpe.model",
                                        "spm.model"};
    const char *path = NULL;
    for (size_t i = 0; !path && i < ARRAY_COUNT(NAMES); i++)
        path = drover_files_find(files, NAMES[i]);
    return path;
}

drover_status tokenizer_load_sentencepiece(drover_tokenizer *t, const drover_files *files,
                                           const tokenizer_settings *s, drover_error *err) {
    if (!family_is_sentencepiece(s->family))
        return error_input(
            err,
            "%s has no tokenizer.json, and a .model file is read only for Llama's, Gemma's, T5's, "
            "XLM-RoBERTa's or DeBERTa-v2's class (its class is %s)",
            t->label, s->class_name[0] ? s->class_name : "not stated");
    const char *path = tokenizer_find_sentencepiece(files);
    model_file f = {0};
    drover_status status = read_file(&f, path, err);
    if (status == DROVER_OK && build(t, &f, files, s, err) != DROVER_OK)
        status = error_wrap(err, "%s", path);
    buffer_free(&f.file);
    buffer_free(&f.pieces);
    return status;
}
