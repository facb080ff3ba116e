/* A dataset as tokenised examples: reads the file, picks and orders its rows, fills the templates or
 * recognises the rows' shape, tokenises and truncates.
 *
 * Examples keep the order of their rows: the file's, or that of `sort_by`. An `examples` owns all that it
 * points to and borrows nothing. Every error in the data is DROVER_ERROR_INPUT and names the file and the
 * line or row. No example left is an error too. docs/data.md describes the formats and shapes.
 *
 * CONFIG_TASK_DPO fills what causal_lm does, with two examples a row: 2i has the chosen reply and 2i + 1 the
 * rejected. Both start with the same `prompt_lengths` tokens, at least one, and all after those are graded,
 * as TRL has it. With prompts_only, it is causal_lm.
 */
#ifndef DROVER_CLIENT_EXAMPLES_EXAMPLES_H
#define DROVER_CLIENT_EXAMPLES_EXAMPLES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <drover/error.h>
#include <drover/tokenizer.h>

#include "client/config/config.h"
#include "client/examples/classify.h"

enum { EXAMPLES_GRADED = 1, EXAMPLES_SECOND_SEGMENT = 2 }; /* Bits of `flags`. */

enum { EXAMPLES_UNLABELLED = -1, EXAMPLES_ENTAILMENT, EXAMPLES_NEUTRAL, EXAMPLES_CONTRADICTION };

struct examples;

/* One source of a set's rows: a dataset, a part of a mix, or an earlier stage. */
typedef struct {
    const char *name; /* Its path, or the stage's name. */
    bool replayed;
    const char *shape;
    size_t available, held_out; /* The rows that it could give, and those that holdout set aside. */
    size_t rows;                /* Those that it gives, with repeats. */
    size_t first;               /* The index of its first example, if it gives any. */
} examples_part;

typedef struct {
    config_task task;
    drover_tokenizer *tokenizer;
    uint32_t max_length; /* In tokens, already lowered to the model's positions. 0: no limit. */
    bool keep_text;      /* Fill `inputs` and `references`. */

    /* Labels are not read. Rows need no reply, and one that is there is left off: each example is what a
     * reply would follow, with nothing graded. None is dropped; one over max_length is an error. */
    bool prompts_only;
    bool own_layout; /* Columns are found as in training, not by the templates that `head` remembers. */
    /* Or NULL. It gets each `flush_rows` examples and then the last, and the set is left without any. Counts
     * of rows and warnings are whole only in the end. */
    drover_status (*flush)(void *user, const struct examples *set, drover_error *err);
    void *flush_user;
    size_t flush_rows;

    /* Every task but causal_lm. */
    const classify_labels *head; /* The labels of the head that the rows are for, or NULL; see classify.h. */
    bool pair;                   /* An encoder's input: the two texts as the tokenizer joins them. */
    const char *template_text; /* Otherwise a prompt with {premise} and {hypothesis}; NULL: the harness's. */
    bool keep_unlabelled;      /* Validation keeps such rows; training drops them. */
} examples_options;

typedef struct examples {
    size_t count;
    bool pairs; /* Two examples are one row, in every count of rows below. */
    size_t token_count;
    int32_t *tokens;    /* [token_count]: the examples, end to end. */
    uint8_t *flags;     /* [token_count]. An example's first token is never graded, nor is any in MNLI. */
    uint32_t *lengths;  /* [count], none 0. */
    uint32_t *lines;    /* [count]: where the row starts in its file, from 1; in Parquet, its number. */
    const char **files; /* [count]: that file. */

    /* causal_lm only, else NULL. [count]: the tokens before the last graded span, which are the prompt to
     * generate a reply from. 0 for plain text, which has no prompt. */
    uint32_t *prompt_lengths;

    /* causal_lm only: whether the rows were chats, and their prompt (NULL for plain text and for turns).
     * Alpaca has a second, for rows with an input. */
    bool chat;
    const char *prompt_template, *prompt_template_with_input;

    /* Every task but causal_lm, else NULL. */
    classify_labelling labelling; /* What `labels` mean. */
    int32_t *labels;              /* [count]: EXAMPLES_ENTAILMENT and so on. */
    uint32_t *groups;         /* [count]: equal for equal premises, numbered from 0 as they first appear. */
    uint32_t *genres;         /* [count]: indexes into `genre_names`; NULL if the file has no genres. */
    const char **genre_names; /* [genre_count], as they first appear. */
    size_t genre_count, group_count;

    /* With keep_text, else NULL. [count], never cut: the prompt (a chat's turns before its last graded one)
     * and the reference reply, or the premise and the hypothesis. */
    const char **inputs, **references;

    /* MNLI only: SHA-256, in hex, of the premises, hypotheses and labels. The same rows have the same digest
     * in any file format and under any tokenizer. */
    char digest[65];

    const char *shape;  /* For people: "prompt and completion", "messages", "Alpaca"... */
    int32_t stop_token; /* causal_lm: the token that ends a whole reply. Otherwise -1. */
    size_t file_rows;   /* Rows read from the file; reading may stop at offset + limit. */
    size_t rows;        /* Those left after offset and limit: the examples and the dropped. */
    size_t graded_count;
    size_t truncated;  /* Examples with `cut` set. */
    size_t dropped;    /* causal_lm: rows of which no graded token fitted. `warnings` has other causes. */
    size_t unlabelled; /* MNLI: rows without a label, kept or not. */
    uint64_t dropped_bytes; /* Of text that the vocabulary cannot encode. */

    const char *warnings; /* On the files, unused columns and the like, with "; " between; or "". */

    const examples_part *parts; /* [part_count], at least one. */
    size_t part_count;
    bool mixed; /* By mix or replay. `warnings` then has all that each part gave, counts included. */
    const config_dataset *largest; /* If mixed: the part that says how the adapter is to be prompted. */

    struct examples_memory *memory;
} examples;

/* The rows that became examples. */
static inline size_t examples_rows(const examples *set) {
    return set->pairs ? set->count / 2 : set->count;
}

/* Applies the dataset's holdout, sample, mix and replay. Fetches `dataset->path` if it names a file on the
 * hub. On failure `*out` is {0}. A `chat_template` of the dataset replaces the tokenizer's own. */
drover_status examples_load(const config_dataset *dataset, const examples_options *options, examples *out,
                            drover_error *err);
/* For a dataset that `replays_apart`: only the rows that `own_rows` would need replayed. Any prefix of them
 * is a fair draw too. */
drover_status examples_load_replay(const config_dataset *dataset, const examples_options *options,
                                   size_t own_rows, examples *out, drover_error *err);
void examples_free(examples *set);

/* The tokens of " True", " Neither" and " False" after a decoder's prompt, found as lm-evaluation-harness
 * does. Spaces that end a template belong to these, not to the examples. It is an error if an answer takes
 * several tokens. */
drover_status examples_mnli_answers(drover_tokenizer *tokenizer, const char *template_text,
                                    int32_t answers[3], drover_error *err);

/* An example decoded for a terminal, with its graded spans between [[ and ]], or its label after it.
 * Control characters other than line ends are escaped. `*text` is the caller's to free(). */
drover_status examples_render(const examples *set, size_t index, const drover_tokenizer *tokenizer,
                              char **text, drover_error *err);

#define EXAMPLES_WARNING_BYTES 4096

/* One sentence on what was truncated, dropped, unlabelled or unused. False, and an empty text, if there is
 * nothing to say. */
bool examples_warning(const examples *set, char *text, size_t size);

#endif
