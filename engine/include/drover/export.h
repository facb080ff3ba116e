/* Writes a decoder, with its tokenizer, as one GGUF file for llama.cpp.
 *
 * What llama.cpp would compute otherwise than Drover does is refused by name or, where only some inputs would
 * show it, passed to `warn`. One tensor is in memory at a time.
 */
#ifndef DROVER_EXPORT_H
#define DROVER_EXPORT_H

#include <drover/tokenizer.h>

/* Of the matrices. Vectors and learnt positions are always f32. */
typedef enum { DROVER_GGUF_F32, DROVER_GGUF_F16, DROVER_GGUF_BF16, DROVER_GGUF_Q8_0 } drover_gguf_type;

/* "f32", "f16", "bf16" or "q8_0". */
const char *drover_gguf_type_name(drover_gguf_type type);
drover_status drover_gguf_type_parse(const char *name, drover_gguf_type *type, drover_error *err);

typedef struct {
    drover_gguf_type type;
    /* Those that end a reply, the most wanted first. The tokenizer's EOS always does. */
    const int32_t *stop_tokens;
    size_t stop_token_count;
    const char *chat_variables_json; /* NULL, or an object, whose members are set atop the chat template. */

    /* Either may be NULL. `check` is called between tensors, and its failure ends the export. */
    void (*warn)(void *user, const char *text);
    drover_status (*check)(void *user, drover_error *err);
    void *user;
} drover_gguf_options;

typedef struct {
    const char *architecture; /* llama.cpp's name; static */
    uint32_t context_length;
    uint64_t tensors, bytes;
} drover_gguf_report;

/* The file appears whole or not at all. With a NULL `path` it only checks, and reads no weights. */
drover_status drover_export_gguf(const drover_files *model, const drover_tokenizer *tokenizer,
                                 const drover_gguf_options *options, const char *path,
                                 drover_gguf_report *report, drover_error *err);

#endif
