/* What a section's file is written with. Each has its table of keys, with OWNER defined as its struct, and
 * then what a table cannot say: defaults that depend on other keys, and keys that exclude each other. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_SECTION_H
#define DROVER_CLIENT_CONFIG_SECTIONS_SECTION_H

#include "client/config/loader.h"

/* clang-format off */
#define FIELD(field, kind, text) .name = #field, .offset = offsetof(OWNER, field), .type = (kind), .help = (text)
#define RENAMED(key, field, kind, text) .name = (key), .offset = offsetof(OWNER, field), .type = (kind), .help = (text)
#define RANGE(low, high) .min = (low), .max = (high)
/* A word stands for its index. An empty one skips a value that the key does not take. */
#define WORDS(...) .words = (const char *const[]){__VA_ARGS__, NULL}
#define OF(...) .item = &(const config_key){.type = __VA_ARGS__}
#define SECTION(...) {.size = sizeof(OWNER), .keys = (const config_key[]){__VA_ARGS__, {0}}}

#define MANY 1e9
#define MAX_TOKENS 1048576
#define SET (KEY_DISTINCT | KEY_NOT_EMPTY)
#define FROZEN_PRECISIONS "fp32", "bf16", "fp16", "int8", "", "", "", "int16", "int4"
#define ALL_PRECISIONS "fp32", "bf16", "fp16", "int8", "pure_bf16", "pure_fp16", "as_stored", "int16", "int4"
#define BACKENDS "native", "blas"
/* clang-format on */

/* An error at the place of a field. */
#define REFUSE(l, field, ...)                                                                                \
    (error_write((l)->err, DROVER_ERROR_INPUT, __VA_ARGS__),                                                 \
     error_prepend((l)->err, "%s", config_where((l)->variant, (const void *)(field))), DROVER_ERROR_INPUT)

/* A list of one item, for a default. */
#define LIST_OF_ONE(l, list, item)                                                                           \
    ((list).items = arena_copy((l)->memory, &(item), sizeof(item)), (list).count = (list).items ? 1 : 0)

drover_status config_need_base_model(config_loader *l, const void *field, const char *who);
/* Makes "base" and the names of stages their own sources. */
drover_status config_finish_targets(config_loader *l, config_models *targets);
/* A chat_template_kwargs as JSON. If it is absent, `*json` stays as it is. */
drover_status config_chat_variables(config_loader *l, const config_node *const *kwargs, const char **json);

/* Each of the three has the keys of the one before it, and more. */
extern const config_section config_split_section, config_dataset_section, config_eval_dataset_section;
/* `bound` may be NULL. */
drover_status config_finish_dataset(config_loader *l, const config_dataset *bound, bool mnli);
/* Puts the three labels in lower case. */
drover_status config_finish_labels(config_loader *l, config_strings *labels, const char *key);

extern const config_section config_stage_section, config_validation_section, config_evaluation_section,
    config_sweep_section, config_search_section, config_sampling_section;
drover_status config_finish_sampling(config_loader *l, size_t index);
drover_status config_finish_stage(config_loader *l, size_t index);
drover_status config_finish_validation(config_loader *l, config_validation *v);
drover_status config_finish_evaluation(config_loader *l, config_evaluation *e);
drover_status config_finish_sweep(config_loader *l, config_sweep *s);

#endif
