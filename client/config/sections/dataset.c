#include <string.h>
#include <strings.h>

#include "client/config/sections/dataset_rules.h"
#include "client/config/sections/mix.h"
#include "client/config/sections/section.h"
#include "client/config/sections/task_keys.h"
#include "common/mnli.h"

/* clang-format off */
#define OWNER config_dataset
static const config_key source_keys[] = {
    {RENAMED("path", paths, KEY_LIST, "A file, a glob, a folder, a hub data set's id or hf://datasets/ORG/NAME/FILE; or a list of them."),
     OF(KEY_PATH, .flags = KEY_HUB_ID), .flags = KEY_NOT_EMPTY | KEY_LONE, .elsewhere = "file data_files"},
    {FIELD(name, KEY_TEXT, "The subset of a hub data set or a folder."), .flags = KEY_NOT_EMPTY},
    {FIELD(split, KEY_TEXT, "The split of a hub data set or a folder; by default its only one, or train to train on."), .flags = KEY_NOT_EMPTY},
    {FIELD(format, KEY_WORD, "The file's format, where its name and content do not tell."), .fallback = "auto",
     WORDS("auto", "jsonl", "json", "csv", "tsv", "parquet", "text")},
    {FIELD(encoding, KEY_TEXT, "The file's encoding, by any name that iconv knows."), .flags = KEY_NOT_EMPTY},
    {FIELD(delimiter, KEY_TEXT, "The character between a table's cells."), .flags = KEY_NOT_EMPTY, .elsewhere = "sep separator"},
    {FIELD(quotes, KEY_WORD, "Whether quotes enclose a table's cells or are ordinary characters."), .fallback = "auto",
     WORDS("auto", "csv", "literal"), .elsewhere = "quoting"},
    {FIELD(columns, KEY_LIST, "Names for the columns of a table that has no header."), OF(KEY_TEXT), .flags = KEY_DISTINCT},
    {FIELD(offset, KEY_COUNT, "Rows to skip, after sorting."), .fallback = "0", RANGE(0, MANY), .elsewhere = "skip"},
    {FIELD(limit, KEY_COUNT, "The most rows to take, after offset."), RANGE(1, MANY), .elsewhere = "max_samples max_rows"},
    {FIELD(sort_by, KEY_TEXT, "COLUMN, length(COLUMN) or lines(COLUMN)."), .flags = KEY_NOT_EMPTY, .elsewhere = "order_by"},
    {FIELD(descending, KEY_BOOL, "Sort from the highest down."), .fallback = "false", .elsewhere = "reverse"},
    {FIELD(premise, KEY_TEXT, "MNLI: the column of the premise."), .flags = KEY_NOT_EMPTY},
    {FIELD(hypothesis, KEY_TEXT, "MNLI: the column of the hypothesis."), .flags = KEY_NOT_EMPTY},
    {FIELD(label, KEY_TEXT, "The column of the label, the labels or the score."), .flags = KEY_NOT_EMPTY},
    {FIELD(label_names, KEY_LIST, "The labels in order, which is what a file's numbers mean."), OF(KEY_TEXT), .flags = KEY_DISTINCT},
    {0}};
static const config_key text_keys[] = {
    {FIELD(prompt, KEY_TEXT, "A template for the text that is not graded, with {column} fields.")},
    {FIELD(completion, KEY_TEXT, "A template for the text that is graded."), .elsewhere = "response output answer"},
    {FIELD(text, KEY_TEXT, "A template for a text that is graded whole, or for a classifier's input."), .flags = KEY_NOT_EMPTY, .elsewhere = "dataset_text_field"},
    {FIELD(text_pair, KEY_TEXT, "A template for the second text of a pair."), .flags = KEY_NOT_EMPTY},
    {FIELD(messages, KEY_TEXT, "The column that holds a chat."), .flags = KEY_NOT_EMPTY},
    {FIELD(system, KEY_TEXT, "A template for a chat's system turn.")},
    {FIELD(chat, KEY_BOOL, "Make prompt and completion a user's and an assistant's turn."), .fallback = "false"},
    {FIELD(tools, KEY_TEXT, "The column that holds a chat's tools; by default tools or functions."), .flags = KEY_NOT_EMPTY},
    {FIELD(parse_arguments, KEY_BOOL, "Give the chat template a tool call's arguments as an object, where they are JSON text."), .fallback = "false"},
    {FIELD(chat_template_kwargs, KEY_NODE, "Variables for the chat template, such as enable_thinking. A row's own come first.")},
    {FIELD(stop_token, KEY_TEXT, "The token that ends a reply, in place of the tokenizer's."), .flags = KEY_NOT_EMPTY, .elsewhere = "eos_token"},
    {0}};
static const config_key stage_keys[] = {
    {FIELD(chosen, KEY_TEXT, "task: dpo: a template for the preferred reply.")},
    {FIELD(rejected, KEY_TEXT, "task: dpo: a template for the other reply.")},
    {FIELD(holdout, KEY_NUMBER, "The share of rows, or from 1 up their number, that becomes the eval_dataset."), RANGE(0, MANY),
     .flags = KEY_NO_DEFAULT, .elsewhere = "test_size validation_split"},
    {FIELD(sample, KEY_COUNT, "Rows to draw at random, after holdout."), RANGE(1, MANY), .elsewhere = "num_samples"},
    {FIELD(seed, KEY_SEED, "For the draws of holdout, sample, mix and replay; by default the experiment's."), .flags = KEY_NO_DEFAULT},
    {0}};
static const config_key part_keys[] = {
    {FIELD(weight, KEY_NUMBER, "Its rows in the mix, relative to the others'."), RANGE(1e-6, 1e6), .flags = KEY_NO_DEFAULT, .elsewhere = "probability ratio"},
    {0}};
static const config_section drawn_section = {sizeof(OWNER), stage_keys, &config_dataset_section, "path"};
static const config_section part_section = {sizeof(OWNER), part_keys, &drawn_section, "path"};
static const config_key mix_keys[] = {
    {FIELD(mix, KEY_LIST, "In place of path: datasets of any shapes, each with its own keys and a weight. Keys beside mix hold for all."),
     OF(KEY_SECTION, .section = &part_section, .help = "a part of the mix"), .flags = KEY_NOT_EMPTY},
    {0}};
static const config_key eval_keys[] = {
    {FIELD(exact_match, KEY_BOOL, "Generate a reply to each row and compare it with the completion."), .fallback = "false"},
    {FIELD(answer_pattern, KEY_TEXT, "A regex whose first group is the answer to compare."), .flags = KEY_NOT_EMPTY},
    {FIELD(as_numbers, KEY_BOOL, "Compare answers that are numbers by their values, so that 1,000 equals 1000."), .fallback = "false"},
    {FIELD(max_new_tokens, KEY_COUNT, "The longest generated reply."), .fallback = "64", RANGE(1, MAX_TOKENS)},
    {FIELD(samples, KEY_COUNT, "Replies to show before and after each stage."), .fallback = "3", RANGE(0, 1000)},
    {0}};
const config_section config_split_section = {sizeof(OWNER), source_keys, NULL, "path"};
const config_section config_dataset_section = {sizeof(OWNER), text_keys, &config_split_section, "path"};
const config_section config_training_dataset_section = {sizeof(OWNER), mix_keys, &drawn_section, "path"};
const config_section config_eval_dataset_section = {sizeof(OWNER), eval_keys, &config_training_dataset_section, "path"};
#undef OWNER
/* clang-format on */

drover_status config_finish_labels(config_loader *l, config_strings *labels, const char *key) {
    unsigned seen = 0;
    for (size_t i = 0; i < labels->count; i++) {
        for (unsigned n = 0; n < MNLI_LABELS; n++) {
            if (strcasecmp(labels->items[i], mnli_label_names[n]) == 0) {
                labels->items[i] = mnli_label_names[n];
                seen |= 1U << n;
            }
        }
    }
    if (labels->count && (labels->count != MNLI_LABELS || seen != 7))
        return REFUSE(l, labels, "%s must hold entailment, neutral and contradiction, once each", key);
    return DROVER_OK;
}

static bool is_validation_split(const config *variant, const config_dataset *d) {
    for (size_t i = 0; variant->validation && i < variant->validation->splits.count; i++)
        if (d == &variant->validation->splits.items[i].dataset)
            return true;
    return false;
}

/* `path` stands for the list, in its place in the config too. */
static drover_status finish_path(config_loader *l, config_dataset *d) {
    if (!d->paths.count && !d->mix.count && !d->held_from)
        return error_input(l->err, "%s: %s needs the key 'path'", d->where,
                           d->max_new_tokens ? "eval_dataset" : "dataset");
    TRY(config_record_place(l, (const void *)&d->path, sizeof d->path, config_where(l->variant, &d->paths),
                            true));
    d->path = d->held_from   ? d->held_from->path
              : d->mix.count ? "the mix"
              : d->paths.count == 1
                  ? d->paths.items[0]
                  : arena_printf(l->memory, "%s and %zu more", d->paths.items[0], d->paths.count - 1);
    return arena_status(l->memory, l->err);
}

drover_status config_finish_dataset(config_loader *l, const config_dataset *bound, bool mnli) {
    return config_finish_task_dataset(l, bound, mnli ? CONFIG_TASK_MNLI : CONFIG_TASK_CAUSAL_LM);
}

drover_status config_finish_task_dataset(config_loader *l, const config_dataset *bound, config_task task) {
    config_dataset *d = (config_dataset *)bound;
    if (!d)
        return DROVER_OK;
    TRY(finish_path(l, d));
    /* Only an eval_dataset has max_new_tokens. */
    d->evaluates |= d->max_new_tokens > 0 || is_validation_split(l->variant, d);
    d->draw_seed = config_given(l->variant, &d->seed) ? d->seed : l->variant->experiment.seed;
    TRY(config_finish_mix(l, d, task));
    d->chat_template = l->variant->experiment.chat_template;
    d->chat_date = l->variant->experiment.chat_date;
    d->chat_variables = l->variant->experiment.chat_variables;
    TRY(config_chat_variables(l, &d->chat_template_kwargs, &d->chat_variables));
    d->exact_match |= d->answer_pattern || d->as_numbers;
    if (d->delimiter && (!strcmp(d->delimiter, "\\t") || !strcasecmp(d->delimiter, "tab")))
        d->delimiter = "\t";
    if (d->delimiter && (d->delimiter[1] || strchr("\"\r\n", d->delimiter[0])))
        return REFUSE(l, &d->delimiter, "delimiter must be one ASCII character, and no quote or line end");
    if (d->descending && !d->sort_by)
        return REFUSE(l, &d->descending, "descending needs sort_by");
    if ((d->prompt || d->completion || d->chosen || d->rejected) + !!d->text + !!d->messages > 1)
        return REFUSE(l, d->text ? &d->text : &d->messages,
                      "a dataset takes one of: prompt and completion, text, or messages");
    if (d->text && (d->chat || d->system))
        return REFUSE(l, &d->text, "text cannot be a chat; use prompt and completion");
    if (task != CONFIG_TASK_DPO && (d->chosen || d->rejected))
        return REFUSE(l, d->chosen ? &d->chosen : &d->rejected, "chosen and rejected are for task: dpo");
    if (task == CONFIG_TASK_DPO && d->text)
        return REFUSE(l, &d->text,
                      "text is not for task: dpo, whose rows are given by prompt, chosen and rejected");
    return config_finish_task_keys(l, d, task == CONFIG_TASK_DPO ? CONFIG_TASK_CAUSAL_LM : task);
}
