/* The keys of Trainer, TRL, PEFT, Axolotl and LLaMA-Factory that are not ours. The table makes both the
 * errors and docs/other-tools.md. All of it is static. */
#ifndef DROVER_CLIENT_CONFIG_FOREIGN_H
#define DROVER_CLIENT_CONFIG_FOREIGN_H

#include "client/config/node.h"

typedef struct {
    const char *names;    /* Shell patterns, with spaces between. */
    const char *advice;   /* Our key, or why there is none. Markdown, with code between backticks. */
    const char *harmless; /* NULL, or the values that ask for what Drover does anyway; * is any. */
} config_foreign_key;

/* Ends with {0}. The first that matches counts. */
extern const config_foreign_key config_foreign_keys[];

/* NULL if no tool has such a key. */
const config_foreign_key *config_foreign_find(const char *name);
/* An unset value is always harmless, and an empty list or map counts as false. */
bool config_foreign_is_harmless(const config_foreign_key *key, const config_node *value);

/* Whether `word` matches one of the patterns in `words`, which may be NULL. */
bool config_words_match(const char *words, const char *word);

#endif
