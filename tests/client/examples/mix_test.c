/* Which rows holdout, sample, mix and replay give. A row is known by its line. */
#include <string.h>

#include "client/examples/examples.h"
#include "common/arena.h"
#include "tests/client/examples/allocations.h"
#include "tests/support/test.h"

enum { MOST_LINES = 256 };

static examples_options options = {.keep_text = true};
static examples set;

/* In `format`, # is the row's number, @ the letter that is its class, and a single quote a double one. */
static config_dataset write_rows(const char *name, const char *format, size_t count, const char *classes) {
    buffer text = {0};
    for (size_t i = 0; i < count; i++) {
        for (const char *c = format; *c; c++) {
            if (*c == '#')
                buffer_printf(&text, "%zu", i);
            else
                buffer_append_byte(&text, (char)(*c == '\''  ? '"'
                                                 : *c == '@' ? classes[i % strlen(classes)]
                                                             : *c));
        }
        buffer_append_byte(&text, '\n');
    }
    static arena paths;
    config_dataset dataset = {.where = "run.yaml:7",
                              .path = arena_strdup(&paths, test_write(name, text.data))};
    buffer_free(&text);
    return dataset;
}

#define TEXTS(name, count) write_rows(name, "{'text': 'a #'}", count, "")
#define LABELLED(name, count, classes) write_rows(name, "{'text': '@ #', 'label': '@'}", count, classes)

static drover_status load(const config_dataset *dataset) {
    if (!options.tokenizer) {
        drover_files files;
        ASSERT_OK(drover_files_from_folder(TEST_FIXTURES "/models/gpt2", &files, &test_err));
        ASSERT_OK(drover_tokenizer_open(&files, &options.tokenizer, &test_err));
        drover_files_free(&files);
    }
    examples_free(&set);
    return examples_load(dataset, &options, &set, &test_err);
}

typedef struct {
    uint8_t times[MOST_LINES];
    size_t rows, distinct;
} tally;

static tally count_lines(const config_dataset *of) {
    tally t = {0};
    for (size_t i = 0; i < set.count; i++) {
        if (strcmp(set.files[i], of->path) != 0)
            continue;
        t.rows++;
        t.distinct += !t.times[set.lines[i] - 1]++;
    }
    return t;
}

static tally load_lines(const config_dataset *dataset, const config_dataset *of) {
    ASSERT_OK(load(dataset));
    return count_lines(of);
}

#define HELD_OUT(dataset) (&(config_dataset){.held_from = &(dataset), .evaluates = true})

TEST(holdout_parts_the_rows_by_the_seed_alone) {
    config_dataset d = TEXTS("a.jsonl", 100);
    d.holdout = 0.1;
    tally trained = load_lines(&d, &d), held = load_lines(HELD_OUT(d), &d);
    ck_assert_uint_eq(held.rows, 10);
    for (size_t i = 0; i < 100; i++)
        ck_assert_uint_eq(trained.times[i] + held.times[i], 1);
    ck_assert_uint_gt(set.lines[9] - set.lines[0], 9);

    d.sort_by = "text";
    d.descending = true;
    d.sample = 30;
    options.max_length = 2;
    ck_assert_mem_eq(load_lines(HELD_OUT(d), &d).times, held.times, MOST_LINES);
    tally sampled = load_lines(&d, &d);
    ck_assert(sampled.rows == 30 && sampled.distinct == 30 && set.parts->available == 90);
    for (size_t i = 0; i < 100; i++)
        ck_assert_uint_le(sampled.times[i], trained.times[i]);
    d.draw_seed = 1;
    ck_assert_mem_ne(load_lines(HELD_OUT(d), &d).times, held.times, MOST_LINES);
    d.sample = 91;
    ck_assert_uint_eq(load_lines(&d, &d).rows, 90);
    ASSERT_CONTAINS(set.warnings, "sample is 91, but there are only 90 rows");
}

static size_t count_class(char name) {
    size_t count = 0;
    for (size_t i = 0; i < set.count; i++) {
        ck_assert_int_eq(set.labelling.classes.names[set.labels[i]][0], set.inputs[i][0]);
        count += set.inputs[i][0] == name;
    }
    return count;
}

TEST_LOOP(each_class_is_drawn_from_in_proportion, 5) {
    options.task = CONFIG_TASK_CLASSIFY;
    config_dataset d = LABELLED("a.jsonl", 100, "aaaaaabbbc");
    d.draw_seed = (uint64_t)_i;
    d.holdout = 20;
    d.sample = 10;
    ASSERT_OK(load(HELD_OUT(d)));
    ck_assert(count_class('a') == 12 && count_class('b') == 6 && count_class('c') == 2);
    ASSERT_OK(load(&d));
    ck_assert(count_class('a') == 6 && count_class('b') == 3 && count_class('c') == 1);
    d.sample = 2;
    ASSERT_ERROR(load(&d), DROVER_ERROR_INPUT, "it takes 3 rows");
}

TEST_LOOP(a_rare_class_stays_in_training, 8) {
    options.task = CONFIG_TASK_CLASSIFY;
    config_dataset d = _i % 2 ? LABELLED("a.jsonl", 10, "aaaaaaabcd")
                              : write_rows("a.jsonl", "{'text': '#', 'label': ['a', '@']}", 10, "aaaaaaabcd");
    d.draw_seed = (uint64_t)_i;
    d.holdout = 0.5;
    ASSERT_OK(load(&d));
    ck_assert(set.count == 5 && set.labelling.classes.count == 4);
    d.holdout = 0.9;
    ASSERT_ERROR(load(&d), DROVER_ERROR_INPUT, "as each class keeps one to train on");
}

TEST(weights_are_shares_of_the_rows_and_every_row_occurs) {
    config_dataset parts[] = {TEXTS("a.jsonl", 8),
                              write_rows("b.jsonl", "{'prompt': 'b', 'completion': ' #'}", 20, "")};
    config_dataset mix = {.where = "run.yaml:6", .mix = {parts, 2}};
    ck_assert(load_lines(&mix, parts).rows == 8 && count_lines(parts + 1).rows == 20);
    parts[0].weight = 3;
    tally a = load_lines(&mix, parts), b = count_lines(parts + 1);
    ck_assert(a.rows == 60 && b.rows == 20 && b.distinct == 20 && set.rows == 80);
    for (size_t i = 0; i < 8; i++)
        ck_assert(a.times[i] == 7 || a.times[i] == 8);
    /* Unshuffled, every four rows have one of the second part, in its own order and with its own grading. */
    for (size_t i = 0; i < 20; i++)
        ck_assert(set.lines[4 * i + 1] == i + 1 && set.prompt_lengths[4 * i + 1] == 1 &&
                  !set.prompt_lengths[4 * i]);
    parts[1].stop_token = "<|im_end|>";
    ASSERT_OK(load(&mix));
    ASSERT_CONTAINS(set.warnings, "b.jsonl ends its replies with another token than a.jsonl");
    mix.sample = 10;
    ck_assert(load_lines(&mix, parts).distinct == 8 && count_lines(parts + 1).rows == 2);
    parts[1].holdout = 5;
    ck_assert(load_lines(HELD_OUT(mix), parts).rows == 0 && count_lines(parts + 1).distinct == 5 &&
              set.count == 5);
}

TEST(a_mix_joins_labels_by_name) {
    options.task = CONFIG_TASK_CLASSIFY;
    config_dataset parts[] = {LABELLED("a.jsonl", 4, "db"), LABELLED("b.jsonl", 6, "acd")};
    config_dataset mix = {.where = "run.yaml:6", .mix = {parts, 2}};
    ASSERT_OK(load(&mix));
    ck_assert(set.labelling.classes.count == 4 && count_class('d') == 4);
    ck_assert_str_eq(set.labelling.classes.names[0], "a");
    parts[1] = write_rows("b.jsonl", "{'text': '#', 'label': ['a', 'd']}", 4, "");
    ASSERT_OK(load(&mix));
    const float expected[] = {0, 0, 1, 1, 0, 1, 0, 1, 0};
    for (size_t i = 0; i < ARRAY_COUNT(expected); i++)
        ck_assert_float_eq(set.labelling.targets[i], expected[i]);
}

TEST_LOOP(replay_gives_its_share_and_no_row_that_was_held_out, 2) {
    options.task = _i ? CONFIG_TASK_DPO : CONFIG_TASK_CAUSAL_LM;
    const char *format = "{'prompt': '#', 'chosen': ' a', 'rejected': ' b'}";
    config_dataset first = write_rows("a.jsonl", format, 20, ""),
                   second = write_rows("b.jsonl", format, 200, "");
    config_dataset third = write_rows("c.jsonl", format, 60, "");
    config_replayed earlier[] = {{"a", &first, NULL}, {"b", &second, NULL}};
    size_t width = _i ? 2 : 1;
    first.holdout = 0.5;
    second.replay = third.replay = 0.4;
    second.replayed.items = third.replayed.items = earlier;
    second.replayed.count = 1;
    third.replayed.count = 2;
    tally held = load_lines(HELD_OUT(first), &first), replayed = load_lines(&third, &first);
    ck_assert_uint_eq(examples_rows(&set), 100);
    ck_assert_uint_eq(count_lines(&second).distinct, 20);
    for (size_t i = 0; i < 20; i++)
        ck_assert_uint_eq(replayed.times[i], held.times[i] ? 0 : 2 * width);
    for (size_t i = 0; _i && i < set.count; i += 2)
        ck_assert(set.lines[i] == set.lines[i + 1] && !strcmp(set.references[i], " a") &&
                  !strcmp(set.references[i + 1], " b"));

    third.replays_apart = true;
    ck_assert_uint_eq(load_lines(&third, &first).rows, 0);
    examples_free(&set);
    ASSERT_OK(examples_load_replay(&third, &options, 6, &set, &test_err));
    ck_assert(examples_rows(&set) == 4 && count_lines(&first).rows == 2 * width);
}

TEST(every_failed_allocation_in_a_mix_is_reported) {
    options.task = CONFIG_TASK_CLASSIFY;
    config_dataset parts[] = {LABELLED("a.jsonl", 4, "ab"), LABELLED("b.jsonl", 4, "c")};
    config_dataset mix = {.where = "run.yaml:6", .mix = {parts, 2}};
    parts[0].holdout = 1;
    ASSERT_OK(load(&mix));
    assert_failed_allocations_are_reported(&mix, &options);
}
