/* A dataset, wherever a config names one. */
#ifndef DROVER_CLIENT_CONFIG_SECTIONS_DATASET_H
#define DROVER_CLIENT_CONFIG_SECTIONS_DATASET_H

#include "client/config/types.h"

typedef enum {
    CONFIG_FORMAT_AUTO,
    CONFIG_FORMAT_JSONL,
    CONFIG_FORMAT_JSON,
    CONFIG_FORMAT_CSV,
    CONFIG_FORMAT_TSV,
    CONFIG_FORMAT_PARQUET,
    CONFIG_FORMAT_TEXT,
} config_format;

typedef enum { CONFIG_QUOTES_AUTO, CONFIG_QUOTES_CSV, CONFIG_QUOTES_LITERAL } config_quotes;

/* An earlier stage whose training rows a stage replays. */
typedef struct {
    const char *stage;
    const struct config_dataset *dataset;
    const char *template_text; /* Its MNLI prompt. */
} config_replayed;

/* client/dataset applies the first group, and client/examples all others but the last. */
typedef struct config_dataset {
    const char *where;
    /* Files, globs, folders, hf://datasets/... and hub ids; all but the last two are absolute. */
    config_strings paths;
    const char *path; /* The one path, or all of them for people. Where `paths` is empty, this is read. */
    const char *name, *split; /* Of a folder or a hub data set. */
    bool evaluates;           /* So `train` is no default for the split. */
    config_format format;
    const char *encoding, *delimiter;
    config_quotes quotes;
    config_strings columns; /* Names for the columns of a table that has no header. */
    uint32_t offset, limit; /* Taken after sorting. A limit of 0 is none. */
    const char *sort_by;    /* COLUMN, length(COLUMN) or lines(COLUMN). */
    bool descending;
    double holdout;           /* A share of the rows, or from 1 up their number. */
    uint32_t sample;          /* 0: all. */
    uint64_t seed, draw_seed; /* As written; and that, or else the experiment's. */
    bool takes_held_out;      /* Read what holdout sets aside, in place of the rest. */

    CONFIG_LIST(struct config_dataset) mix; /* In place of `paths`. Each has the keys that it inherits. */
    double weight;                          /* Of a part of a mix; 0 if not given. */
    const struct config_dataset *held_from; /* Of an eval_dataset that is this one's held-out rows. */
    double replay;                          /* The stage's. */
    CONFIG_LIST(config_replayed) replayed;
    bool replays_apart; /* The stage's rows are known only later: see examples_load_replay. */

    const char *prompt, *completion, *text, *system; /* Templates with {column} fields. */
    const char *text_pair;
    const char *chosen, *rejected; /* Templates for the replies of a preference pair. */
    const char *messages;          /* The column that holds a chat. */
    bool chat;
    const char *tools;    /* The column that holds a chat's tools, if not `tools`. */
    bool parse_arguments; /* A tool call's arguments that are JSON text become an object. */
    const struct config_node *chat_template_kwargs; /* A map, as written. */
    const char *chat_variables; /* That map, or else the experiment's, as a JSON object; or NULL. */
    const char *stop_token;     /* Follows a completion in place of the tokenizer's eos_token. */
    const char *chat_template, *chat_date; /* The experiment's: a file of Jinja, and YYYY-MM-DD. */

    const char *premise, *hypothesis, *label; /* MNLI's columns, where they have unusual names. */
    config_strings label_names;               /* What the labels 0, 1 and 2 mean in this file. */

    /* On an eval_dataset only. */
    bool exact_match;           /* Implied by answer_pattern. */
    const char *answer_pattern; /* A regex: its first group, or else all of it, is the answer. */
    bool as_numbers;            /* It implies exact_match too. */
    uint32_t max_new_tokens;
    uint32_t samples; /* Replies to show before and after each stage. */
} config_dataset;

#endif
