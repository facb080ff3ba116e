/* Labelled rows. The tiny BERT puts [CLS] and [SEP] round a text. */
#include <string.h>

#include "client/examples/examples.h"
#include "tests/client/examples/allocations.h"
#include "tests/support/test.h"

#define ROW(label) "{\"text\": \"a\", \"label\": " label "}\n"
#define PAIR(label) "{\"premise\": \"a\", \"hypothesis\": \"a\", \"label\": " label "}\n"
#define NAMES(...) ((const char *[]){__VA_ARGS__})
#define STRINGS(...) ((config_strings){NAMES(__VA_ARGS__), ARRAY_COUNT(NAMES(__VA_ARGS__))})
#define HEAD(how, ...)                                                                                       \
    (&(classify_labels){.kind = (how), .count = ARRAY_COUNT(NAMES(__VA_ARGS__)), .names = NAMES(__VA_ARGS__)})

static config_dataset dataset = {.where = "run.yaml:7"};
static examples_options options = {.task = CONFIG_TASK_CLASSIFY, .pair = true, .keep_text = true};
static examples set;

static drover_status try_load(const char *content) {
    if (!options.tokenizer) {
        drover_files files;
        ASSERT_OK(drover_files_from_folder(TEST_FIXTURES "/models/bert", &files, &test_err));
        ASSERT_OK(drover_tokenizer_open(&files, &options.tokenizer, &test_err));
        drover_files_free(&files);
    }
    dataset.path = test_write(content[0] == '{' ? "f.jsonl" : "f.csv", content);
    examples_free(&set);
    return examples_load(&dataset, &options, &set, &test_err);
}

/* The classes, and then each row's labels: "a b: b|a". */
static const char *load(const char *content) {
    static buffer text;
    ASSERT_OK(try_load(content));
    buffer_free(&text);
    for (size_t i = 0; i < set.labelling.classes.count; i++)
        buffer_printf(&text, "%s%s", i ? " " : "", set.labelling.classes.names[i]);
    for (size_t i = 0; i < set.count; i++) {
        buffer_append_text(&text, i ? "|" : ": ");
        classify_append_label(&set.labelling, set.labels[i], i, &text);
    }
    return buffer_text(&text);
}

TEST(classes_are_sorted_as_numbers_if_they_all_are) {
    ck_assert_str_eq(load(ROW("\"pos\"") ROW("\" neg \"") ROW("\"Zed\"")), "Zed neg pos: pos|neg|Zed");
    ck_assert_str_eq(load(ROW("10") ROW("\"9\"") ROW("2.0") ROW("2")), "2 9 10: 10|9|2|2");
    ck_assert_str_eq(load(ROW("\"007\"") ROW("7")), "007 7: 007|7");
    ck_assert_str_eq(load(ROW("true") ROW("false")), "false true: true|false");
    ck_assert_str_eq(set.warnings, "");
}

TEST(label_names_give_the_order_and_the_meaning_of_numbers) {
    dataset.label_names = STRINGS("no", "yes");
    ck_assert_str_eq(load(ROW("1") ROW("\"NO\"") ROW("-1") ROW("null") ROW("\"\"")), "no yes: yes|no");
    ck_assert_uint_eq(set.unlabelled, 3);
    ASSERT_ERROR(try_load(ROW("1") ROW("2")), DROVER_ERROR_INPUT,
                 "f.jsonl:2: the label '2' is not among the 2");
    dataset.label_names = STRINGS("2", "1", "-1");
    ck_assert_str_eq(load(ROW("1") ROW("-1")), "2 1 -1: 1|-1");
    ASSERT_ERROR(try_load(ROW("0")), DROVER_ERROR_INPUT, "the label '0'");
}

TEST(doubtful_classes_draw_a_warning) {
    const char *const cases[][2] = {
        {ROW("-1") ROW("1"), "-1 is taken as a class"},
        {ROW("\"rude; spam\"") ROW("\"spam\""), "'rude; spam' is taken as one class"},
        {ROW("\"[a, b]\"") ROW("\"[c]\""), "'[a, b]' is taken as one class"},
        {"text,label\na,0\na,1\na,n/a\n", "'n/a' is taken as a class among numbers"},
        {ROW("0.5") ROW("1"), "use task: regress"},
        {ROW("\"Spam\"") ROW("\"spam\""), "differ only in case"},
        {ROW("\"card\"") ROW("\"card.\""), "'card' and 'card.' are two classes"},
        {ROW("\"caf\\u00e9\"") ROW("\"cafe\\u0301\""), "are two classes"},
        {ROW("\"a b\"") ROW("\"a\\u00a0b\""), "are two classes"},
        {"text,label,id\n,a,1\na,b,2\n", "1 of 2 texts is empty; not used: 'id'"}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++) {
        load(cases[i][0]);
        ASSERT_CONTAINS(set.warnings, cases[i][1]);
    }
}

TEST(a_head_joins_by_name_or_number_and_names_what_it_lacks) {
    options.head = HEAD(CLASSIFY_SINGLE, "POSITIVE", "NEGATIVE");
    ck_assert_str_eq(load(ROW("\"negative\"") ROW("0")), "POSITIVE NEGATIVE: NEGATIVE|POSITIVE");
    ASSERT_ERROR(
        try_load(ROW("0") ROW("\"meh\"") ROW("\"odd\"")), DROVER_ERROR_INPUT,
        "f.jsonl:2: the label 'meh' is not among the 2 that the classifier was trained on (POSITIVE, "
        "NEGATIVE); nor is 'odd'");
    ASSERT_ERROR(try_load(ROW("[0, 1]")), DROVER_ERROR_INPUT, "f.jsonl:1: the row has a list of labels");
    dataset.label_names = STRINGS("negative", "positive");
    ck_assert_str_eq(load(ROW("0")), "POSITIVE NEGATIVE: NEGATIVE");
    options.head = HEAD(CLASSIFY_SINGLE, "LABEL_0", "LABEL_1");
    ck_assert_str_eq(load(ROW("\"positive\"")), "negative positive: positive");
    options.head = HEAD(CLASSIFY_SINGLE, "0", "1");
    ck_assert_str_eq(load(ROW("0")), "negative positive: negative");
}

TEST(the_digest_does_not_depend_on_the_head) {
    char digest[sizeof set.digest];
    load(ROW("\"a\"") ROW("\"b\""));
    memcpy(digest, set.digest, sizeof digest);
    options.head = HEAD(CLASSIFY_SINGLE, "b", "c", "a");
    load(ROW("\"a\"") ROW("\"b\""));
    ck_assert_str_eq(set.digest, digest);
    load(ROW("\"a\"") ROW("\"a\""));
    ck_assert_str_ne(set.digest, digest);
}

TEST(lists_are_names_numbers_or_flags) {
    ck_assert_str_eq(load(ROW("[\"b\", \"a\"]") ROW("[]") ROW("\"c\"")), "a b c: a, b||c");
    ck_assert_int_eq(set.labelling.classes.kind, CLASSIFY_MULTI);
    ck_assert_str_eq(load("text,label\na,\"['b', 'a']\"\na,\"[\"\"it's\"\"]\"\n"), "a b it's: a, b|it's");
    ck_assert_str_eq(load(ROW("[0, 1]") ROW("[1]")), "0 1: 0, 1|1");
    ck_assert_str_eq(load(ROW("[0.0, 1.0, 1.0]") ROW("[1, 0, 0]")), "0 1 2: 1, 2|0");
    dataset.label_names = STRINGS("x", "y");
    ck_assert_str_eq(load(ROW("[0, 1]") ROW("[true, false]")), "x y: y|x");
    ASSERT_ERROR(try_load(ROW("[0, 1, 0]")), DROVER_ERROR_INPUT, "3 flags each, but there are 2 labels");
    ASSERT_ERROR(try_load(ROW("[[0]]")), DROVER_ERROR_INPUT, "f.jsonl:1: a label must be a name or a number");
}

TEST(a_cell_may_hold_a_list_as_python_or_numpy_prints_it) {
    const char *const cases[][2] = {
        {"text,label\na,['b' 'a']\na,['a']\n", "a b: a, b|a"},
        {"text,label\na,[ 3 17]\na,[3]\n", "3 17: 3, 17|3"},
        {"text,label\na,[0. 1.]\na,[1. 0.]\n", "0 1: 1|0"},
        {"text,label\na,\"[False, True]\"\na,[ True False]\n", "0 1: 1|0"},
        {"text,label\na,\"[\"\"it's\"\", 'a \"\"b\"\"']\"\n", "a \"b\" it's: a \"b\", it's"},
        {"text,label\na, ['it\\'s'] \na,[]\n", "it's: it's|"},
        {"text,label\na,[CLS]\na,['a]\na,['a\\]\n", "['a\\] ['a] [CLS]: [CLS]|['a]|['a\\]"}};
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        ck_assert_str_eq(load(cases[i][0]), cases[i][1]);
}

TEST(a_table_marks_a_missing_label_as_json_does) {
    ck_assert_str_eq(load("text,label\na,x\na,NaN\na,-\na,nan\n"), "nan x: x|nan");
    options.task = CONFIG_TASK_REGRESS;
    ck_assert_str_eq(load("text,label\na,1\na,NaN\na,-\n"), "score: 1");
}

TEST(scores_are_numbers) {
    options.task = CONFIG_TASK_REGRESS;
    ck_assert_str_eq(load("sentence1,sentence2,score\na,a,-1\na,a,\na,a,2.5\n"), "score: -1|2.5");
    ck_assert_str_eq(load(ROW("NaN") ROW("1e-3")), "score: 0.001");
    ASSERT_ERROR(try_load(ROW("\"high\"")), DROVER_ERROR_INPUT,
                 "f.jsonl:1: the score 'high' is not a number");
    ASSERT_ERROR(try_load("text;score\na;1,5\n"), DROVER_ERROR_INPUT,
                 "'1,5' is not a number; write one as in");
    ASSERT_ERROR(try_load(ROW("1e300")), DROVER_ERROR_INPUT, "is not a number");
}

TEST(the_texts_come_from_templates_the_head_or_the_usual_columns) {
    load("question,sentence,label\nq,s,1\n");
    ck_assert(strcmp(set.inputs[0], "q") == 0 && strcmp(set.references[0], "s") == 0);
    ck_assert_uint_eq(set.flags[set.token_count - 1], EXAMPLES_SECOND_SEGMENT);
    ASSERT_ERROR(try_load("body,label\nb,1\n"), DROVER_ERROR_INPUT, "give a template such as text:");
    ASSERT_ERROR(try_load("text,kind\nb,1\n"), DROVER_ERROR_INPUT, "there is no column 'label'");

    classify_labels *head = HEAD(CLASSIFY_SINGLE, "0", "1");
    options.head = head;
    head->text = "{body}";
    head->column = "kind";
    ck_assert_str_eq(load("text,body,kind\nt,b,1\n"), "0 1: 1");
    ck_assert_str_eq(set.inputs[0], "b");
    load(ROW("1"));
    ck_assert_str_eq(set.inputs[0], "a");
    head->text = "query: {body}";
    ASSERT_ERROR(try_load(ROW("1")), DROVER_ERROR_INPUT, "there is no column 'body'");
    dataset.text = "body";
    ASSERT_ERROR(try_load(ROW("1")), DROVER_ERROR_INPUT, "write a column as \"{body}\"");
}

TEST(nli_labels_may_be_letters_or_two_classes) {
    options.task = CONFIG_TASK_MNLI;
    ck_assert_str_eq(load(PAIR("\"c\"") PAIR("\"e\"") PAIR("\"n\"")),
                     "entailment neutral contradiction: contradiction|entailment|neutral");
    ck_assert_ptr_null(set.labelling.logit_classes);
    ck_assert_str_eq(load(PAIR("\"non-entailment\"") PAIR("\"entailment\"")),
                     "entailment not_entailment: not_entailment|entailment");
    ck_assert_mem_eq(set.labelling.logit_classes, ((uint32_t[]){0, 1, 1}), 3 * sizeof(uint32_t));
    ASSERT_ERROR(try_load(PAIR("\"not_entailment\"") PAIR("\"neutral\"")), DROVER_ERROR_INPUT,
                 "f.jsonl:2: the labels mix");
    load("premise,hypothesis,label\n,a,0\n,a,1\n");
    ASSERT_CONTAINS(set.warnings, "only the labels 0 and 1 occur");
    ASSERT_CONTAINS(set.warnings, "2 of 2 premises are empty");
    dataset.label_names = STRINGS("not_entailment", "entailment");
    ck_assert_str_eq(load(PAIR("1") PAIR("0")), "entailment not_entailment: entailment|not_entailment");
    ck_assert_str_eq(set.warnings, "");
}

TEST(an_nli_head_keeps_its_own_order) {
    options.head = HEAD(CLASSIFY_SINGLE, "CONTRADICTION", "NEUTRAL", "ENTAILMENT");
    ck_assert_str_eq(load(PAIR("0") PAIR("\"c\"")),
                     "CONTRADICTION NEUTRAL ENTAILMENT: ENTAILMENT|CONTRADICTION");
    ASSERT_CONTAINS(set.warnings, "not the order of the classifier's labels");
    load(PAIR("\"not_entailment\""));
    ck_assert_mem_eq(set.labelling.logit_classes, ((uint32_t[]){1, 1, 0}), 3 * sizeof(uint32_t));
}

TEST_LOOP(every_failed_allocation_in_labelled_rows_is_reported, 3) {
    const char *rows[] = {ROW("\"a\"") ROW("\"b\""), "text,label\na,['a']\na,[]\n", ROW("1.5")};
    options.task = _i == 2 ? CONFIG_TASK_REGRESS : CONFIG_TASK_CLASSIFY;
    load(rows[_i]);
    assert_failed_allocations_are_reported(&dataset, &options);
}
