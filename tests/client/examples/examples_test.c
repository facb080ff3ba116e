/* The tiny GPT-2 has a ChatML template, and <|endoftext|> as EOS. */
#include <stdlib.h>
#include <string.h>

#include "client/examples/examples.h"
#include "common/buffer.h"
#include "tests/client/examples/allocations.h"
#include "tests/support/test.h"

#define EOS "<|endoftext|>"
#define QUESTION " True, False or Neither?\nAnswer:"
#define TURN(role, text) "{\"role\": \"" role "\", \"content\": \"" text "\"}"
#define PAIR(premise, hypothesis, label)                                                                     \
    "{\"premise\": \"" premise "\", \"hypothesis\": \"" hypothesis "\", \"label\": " label "}\n"

static config_dataset dataset = {.where = "run.yaml:7"};
static examples_options options = {.keep_text = true};
static examples set;

static void use_model(const char *folder) {
    drover_files files;
    ASSERT_OK(drover_files_from_folder(folder, &files, &test_err));
    ASSERT_OK(drover_tokenizer_open(&files, &options.tokenizer, &test_err));
    drover_files_free(&files);
}

static drover_status try_load(const char *name, const char *content) {
    if (!options.tokenizer)
        use_model(TEST_FIXTURES "/models/gpt2");
    dataset.path = content ? test_write(name, content) : name;
    examples_free(&set);
    return examples_load(&dataset, &options, &set, &test_err);
}

static void load(const char *content) {
    ASSERT_OK(try_load("rows", content));
}

static const char *rendered(size_t index) {
    static char *text;
    free(text);
    ASSERT_OK(examples_render(&set, index, options.tokenizer, &text, &test_err));
    return text;
}

#define CHAT "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n[[yes<|im_end|>]]\n"

static const char *const shapes[][2] = {
    {"{\"text\": \"a cat\"}", "a[[ cat" EOS "]]"},
    {"a cat\n", "a[[ cat" EOS "]]"},
    {"{\"Prompt\": \"hi\", \"Completion\": \" yes \"}", "hi[[ yes " EOS "]]"},
    {"Prompt;Completion\nhi; yes \n", "hi[[ yes " EOS "]]"},
    {"{\"prompt\": \"a" EOS "\", \"completion\": \"\"}", "a" EOS "[[" EOS "]]"},
    {"{\"messages\": [" TURN("user", "hi") "," TURN("assistant", "yes") "]}", CHAT},
    {"{\"conversations\": [{\"from\": \"human\", \"value\": \"hi\"}, {\"from\": \"gpt\", \"value\": "
     "\"yes\"}]}",
     CHAT},
    {"{\"prompt\": [" TURN("user", "hi") "], \"completion\": [" TURN("assistant", "yes") "]}", CHAT},
    {"id\tmessages\n1\t[{\"role\": \"user\", \"content\": [{\"type\": \"text\", \"text\": \"hi\"}]}," TURN(
         "assistant", "yes") "]\n",
     CHAT},
    {"{\"instruction\": \"add\", \"input\": \"\", \"output\": \"2\", \"text\": \"unused\"}",
     "request.\n\n### Instruction:\nadd\n\n### Response:\n[[2" EOS "]]"},
    {"{\"instruction\": \"add\", \"input\": \"1 1\", \"output\": 2}",
     "add\n\n### Input:\n1 1\n\n### Response:\n[[2" EOS "]]"},
};

TEST_LOOP(shapes_are_recognised_and_only_replies_are_graded, ARRAY_COUNT(shapes)) {
    load(shapes[_i][0]);
    ASSERT_CONTAINS(rendered(0), shapes[_i][1]);
    ck_assert(set.count == 1 && !(set.flags[0] & EXAMPLES_GRADED));
}

TEST(templates_take_any_column) {
    dataset.prompt = "{{{q.0}}} {N}:";
    dataset.completion = " {order}";
    load("{\"q\": [\"hi\"], \"n\": 1.50, \"order\": {\"size\":2,\"to\":[\"a\"]}}");
    ck_assert_str_eq(rendered(0), "{hi} 1.50:[[ {\"size\": 2, \"to\": [\"a\"]}" EOS "]]");
    ck_assert_str_eq(set.inputs[0], "{hi} 1.50:");
    ck_assert(set.flags[set.prompt_lengths[0]] && !set.flags[set.prompt_lengths[0] - 1]);
}

TEST(chat_turns_a_pair_into_turns) {
    dataset.chat = true;
    dataset.system = "be {mood}";
    load("{\"prompt\": \"hi\", \"completion\": \"yes\", \"mood\": \"kind\"}");
    ck_assert_str_eq(rendered(0), "<|im_start|>system\nbe kind<|im_end|>\n" CHAT);
    ck_assert_int_eq(set.stop_token, drover_tokenizer_token_id(options.tokenizer, "<|im_end|>"));
    dataset.stop_token = EOS;
    load("{\"prompt\": \"hi\", \"completion\": \"yes\", \"mood\": \"kind\"}");
    ASSERT_CONTAINS(rendered(0), "[[yes" EOS "]]");
}

TEST(a_cut_chat_refers_to_the_last_reply_that_is_left) {
    const char *row = "{\"messages\": [" TURN("user", "hi") "," TURN("assistant", "yes") "," TURN(
        "user", "yes") "," TURN("assistant", "no") "]}";
    load(row);
    ck_assert_str_eq(rendered(0),
                     CHAT "<|im_start|>user\nyes<|im_end|>\n<|im_start|>assistant\n[[no<|im_end|>]]\n");
    ck_assert_str_eq(set.references[0], "no");
    options.max_length = set.prompt_lengths[0];
    load(row);
    ck_assert(set.truncated == 1 && set.prompt_lengths[0] < options.max_length);
    ck_assert_str_eq(set.references[0], "yes");
}

TEST(a_bos_goes_on_the_prompt_alone) {
    use_model(TEST_FIXTURES "/models/roberta");
    drover_tokens alone = {0};
    ASSERT_OK(drover_tokenizer_encode(options.tokenizer, "a", 1, true, &alone, &test_err));
    ck_assert_uint_gt(alone.count, 1);
    load("{\"prompt\": \"a\", \"completion\": \"b\"}");
    ck_assert(set.prompt_lengths[0] == alone.count && set.lengths[0] == alone.count + 2 &&
              set.graded_count == 2);
    drover_tokens_free(&alone);
}

/* Each digit here is one token. */
TEST(truncation_keeps_surviving_tokens_graded_and_counts_rows_that_lose_all) {
    char warning[200];
    options.max_length = 4;
    load("prompt,completion\n12,34567\n12345,6\n1,2\n");
    ck_assert(set.rows == 3 && set.count == 2 && set.truncated == 1 && set.dropped == 1 && set.lines[1] == 4);
    ck_assert_str_eq(rendered(0), "12[[34]]");
    ck_assert(examples_warning(&set, warning, sizeof warning));
    ASSERT_CONTAINS(warning, "1 of 3 rows was dropped");
    ASSERT_ERROR(try_load("f.csv", "prompt,completion\n12345,6\n"), DROVER_ERROR_INPUT,
                 "run.yaml:7: none of the 1 rows");
}

static void assert_order(const char *sort_by, const char *expected) {
    char lines[8] = {0};
    dataset.sort_by = sort_by;
    load("{\"text\": \"b\\nb\\nb\", \"n\": 10}\n{\"text\": \"\xc3\xa9\xc3\xa9\xc3\xa9\", \"n\": 9}\n"
         "{\"text\": \"a\\nab\", \"n\": -1}\n{\"text\": \"cccccc\\n\", \"n\": 9}\n");
    for (size_t i = 0; i < set.count; i++)
        lines[i] = (char)('0' + set.lines[i]);
    ck_assert_str_eq(lines, expected);
}

TEST(rows_are_sorted_and_then_cut) {
    assert_order("n", "3241");
    assert_order("text", "3142");
    assert_order("length(text)", "2314");
    assert_order("lines(text)", "2431");
    dataset.descending = true;
    assert_order("n", "1243");
    dataset.offset = 1;
    dataset.limit = 2;
    assert_order("n", "24");
    assert_order(NULL, "23");
    ASSERT_ERROR(try_load("f.txt", "one\n"), DROVER_ERROR_INPUT, "offset is 1, but");
}

TEST(a_bad_row_is_named) {
    const char *cases[][2] = {
        {"{\"q\": 1, \"a\": 2}", "rows:1: no known shape"},
        {"{\"text\": \"a b\"}\n{\"txt\": \"b\"}", "rows:2: there is no column 'text'; the row has 'txt'"},
        {"{\"prompt\": \"a\", \"completion\": null}", "the column 'completion' is null"},
        {"{\"messages\": [" TURN("asistant", "x") "]}", "turn 1 of 'messages': its role 'asistant'"},
        {"{\"messages\": \"hi\"}", "must be a list of turns"},
        {"{\"messages\": [" TURN("user", "x") "]}", "none of the 1 rows"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        ASSERT_ERROR(try_load("rows", cases[i][0]), DROVER_ERROR_INPUT, cases[i][1]);
    dataset.text = "{\"a\": {text}}";
    ASSERT_ERROR(try_load("rows", "x"), DROVER_ERROR_INPUT, "run.yaml:7: text has a brace");
}

TEST(mnli_uses_the_prompt_of_the_harness) {
    options.task = CONFIG_TASK_MNLI;
    load(PAIR("A cat. ", "\\u00a0It sat ", "0") PAIR("B", "No. ", "2") PAIR("A cat. ", "Why?", "1"));
    ck_assert_str_eq(rendered(0), "A cat. \nQuestion: It sat." QUESTION " [[entailment]]");
    ck_assert_str_eq(rendered(1), "B\nQuestion: No." QUESTION " [[contradiction]]");
    ck_assert_str_eq(rendered(2), "A cat. \nQuestion: Why?." QUESTION " [[neutral]]");
    ck_assert(set.group_count == 2 && set.groups[1] == 1 && set.groups[2] == 0 && !set.genres);
}

TEST(spaces_that_end_a_template_belong_to_the_answer) {
    int32_t answers[3], plain[3];
    options.task = CONFIG_TASK_MNLI;
    options.template_text = "{premise} => {hypothesis}? ";
    load("sentence1\tsentence2\tgold_label\na\t b\tneutral\n");
    ck_assert_str_eq(rendered(0), "a =>  b? [[neutral]]");
    ASSERT_OK(examples_mnli_answers(options.tokenizer, options.template_text, answers, &test_err));
    ASSERT_OK(examples_mnli_answers(options.tokenizer, NULL, plain, &test_err));
    ck_assert_mem_eq(answers, plain, sizeof plain);
    ASSERT_CONTAINS(drover_tokenizer_token(options.tokenizer, plain[1]), "Neither");
}

TEST(labels_go_by_name_or_number_and_some_mean_none) {
    const char *rows = PAIR("a", "b", "\"ENTAILMENT \"") PAIR("a", "b", "\"-\"") PAIR("a", "b", "-1")
        PAIR("a", "b", "null") PAIR("a", "b", "2.0") PAIR("a", "b", "\"1\"");
    options.task = CONFIG_TASK_MNLI;
    load(rows);
    ck_assert(set.count == 3 && set.unlabelled == 3);
    ck_assert(set.labels[0] == 0 && set.labels[1] == 2 && set.labels[2] == 1);
    options.keep_unlabelled = true;
    dataset.label_names = (config_strings){(const char *[]){"contradiction", "neutral", "entailment"}, 3};
    load(rows);
    ck_assert(memcmp(set.labels, (int32_t[]){0, -1, -1, -1, 0, 1}, 6 * sizeof(int32_t)) == 0);
    ASSERT_ERROR(try_load("f.jsonl", PAIR("a", "b", "\"nuetral\"")), DROVER_ERROR_INPUT,
                 "f.jsonl:1: the label 'nuetral'");
    ASSERT_ERROR(try_load("f.jsonl", PAIR("a", "b", "3")), DROVER_ERROR_INPUT, "the label '3'");
}

TEST(every_layout_gives_the_same_rows) {
    char digest[sizeof set.digest];
    options = (examples_options){.task = CONFIG_TASK_MNLI, .keep_unlabelled = true};
    load(PAIR("a", "w", "2") PAIR("b", "x", "1") PAIR("c", "y", "0") PAIR("d", "z", "-1"));
    memcpy(digest, set.digest, sizeof digest);
    ASSERT_OK(try_load(TEST_FIXTURES "/data/labelled.parquet", NULL));
    ck_assert_str_eq(set.digest, digest);
    load("genre\tsentence1\tsentence2\tlabel1\tgold_"
         "label\nu\ta\tw\tneutral\tcontradiction\nv\tb\tx\tentailment\tneutral\n"
         "u\tc\ty\tneutral\tentailment\nu\td\tz\tneutral\t-\n");
    ck_assert_str_eq(set.digest, digest);
    ck_assert(set.genre_count == 2 && strcmp(set.genre_names[set.genres[1]], "v") == 0);
    load(PAIR("a", "w", "2") PAIR("b", "x", "1") PAIR("c", "y", "0") PAIR("d", "z", "0"));
    ck_assert_str_ne(set.digest, digest);
}

TEST(truncation_takes_from_the_premise_first_and_never_the_end) {
    options.task = CONFIG_TASK_MNLI;
    options.template_text = "{premise}|{hypothesis}=";
    const char *expected[] = {"|=", "|6=", "|67=", "1|67=", "1|67=", "1\xc3\xa9|67="};
    for (size_t i = 0; i < ARRAY_COUNT(expected); i++) {
        options.max_length = (uint32_t)i + 2;
        load(PAIR("1\xc3\xa9"
                  "345",
                  "67", "0"));
        ck_assert_msg(strncmp(rendered(0), expected[i], strlen(expected[i])) == 0, "%s", rendered(0));
        ck_assert(set.truncated == 1 && set.lengths[0] <= options.max_length);
    }
    options.max_length = 1;
    ASSERT_ERROR(try_load("rows", PAIR("1", "2", "0")), DROVER_ERROR_INPUT, "the prompt takes 2 tokens");
}

TEST(an_encoder_takes_the_pair_with_its_segments) {
    use_model(TEST_FIXTURES "/models/bert");
    options.task = CONFIG_TASK_MNLI;
    options.pair = true;
    options.max_length = 6;
    load(PAIR("a a a a", "a", "1"));
    ck_assert(set.lengths[0] == 6 && set.truncated > 0);
    ck_assert(memcmp(set.flags, (uint8_t[]){0, 0, 0, 0, 2, 2}, 6) == 0);
}

TEST_LOOP(every_failed_allocation_is_reported, 3) {
    const char *rows[] = {shapes[5][0], shapes[10][0],
                          "{\"premise\": \"a\", \"hypothesis\": \"b\", \"label\": 0, \"genre\": \"c\"}"};
    options.task = _i == 2 ? CONFIG_TASK_MNLI : CONFIG_TASK_CAUSAL_LM;
    dataset.sort_by = _i == 2 ? "length(premise)" : NULL;
    load(rows[_i]);
    assert_failed_allocations_are_reported(&dataset, &options);
}
