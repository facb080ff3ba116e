/* What reaches the chat template, and what is graded, for each tool's spelling of a chat. In the rows here a
 * single quote stands for a double one. */
#include <stdlib.h>
#include <string.h>

#include "client/examples/examples.h"
#include "common/buffer.h"
#include "common/random.h"
#include "tests/client/examples/allocations.h"
#include "tests/support/test.h"

#define END "<|im_end|>"
#define EOS "<|endoftext|>"
#define USER(text) "{'role': 'user', 'content': '" text "'}"
#define REPLY(text, more) "{'role': 'assistant', 'content': '" text "'" more "}"
#define CHAT(turns, more) "{'messages': [" turns "]" more "}\n"
#define HI_YES USER("hi") "," REPLY("yes", "")
#define TIDE "{'name': 'tide', 'arguments': {'port': 'Dover'}}"
#define TIDE_TEXT "'{\\'name\\': \\'tide\\', \\'arguments\\': {\\'port\\': \\'Dover\\'}}'"
#define CALLED "user:hi" END "assistant:[[<" TIDE ">" END "]]"

static const char TEMPLATE[] =
    "{% if tools %}tools:{{ tools | tojson }}" END "{% endif %}"
    "{% if enable_thinking is false %}brief" END "{% endif %}"
    "{% for m in messages %}{{ m.role }}{% if m.role == 'user' and m.name %}/{{ m.name }}{% endif %}:"
    "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}"
    "{% if m.content is string %}{{ m.content }}{% endif %}"
    "{% for c in m.tool_calls or [] %}<{{ c.function | tojson }}>{% endfor %}" END
    "{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}";

static config_dataset dataset = {.where = "run.yaml:7"};
static examples_options options = {.keep_text = true};
static examples set;

static const char *quoted(const char *text) {
    static char copies[2][4096];
    static int turn;
    char *copy = copies[turn ^= 1];
    ck_assert_uint_lt(strlen(text), sizeof copies[0]);
    for (size_t i = 0; !i || text[i - 1]; i++)
        copy[i] = (char)(text[i] == '\'' ? '"' : text[i]);
    return copy;
}

static drover_status load_file(const char *path) {
    if (!options.tokenizer) {
        drover_files files;
        ASSERT_OK(drover_files_from_folder(TEST_FIXTURES "/models/gpt2", &files, &test_err));
        ASSERT_OK(drover_tokenizer_open(&files, &options.tokenizer, &test_err));
        ASSERT_OK(
            drover_tokenizer_set_chat_template(options.tokenizer, TEMPLATE, strlen(TEMPLATE), &test_err));
        drover_files_free(&files);
    }
    dataset.path = path;
    examples_free(&set);
    return examples_load(&dataset, &options, &set, &test_err);
}

static drover_status load(const char *rows) {
    return load_file(test_write("rows", quoted(rows)));
}

static void assert_example(size_t index, const char *expected) {
    char *text;
    ASSERT_OK(examples_render(&set, index, options.tokenizer, &text, &test_err));
    ck_assert_str_eq(text, quoted(expected));
    free(text);
}

#define SECOND_ONLY "user:hi" END "assistant:no" END "user:hi" END "assistant:[[yes" END "]]"
#define MARKED(mark)                                                                                         \
    { CHAT(USER("hi") "," REPLY("no", ", " mark) "," HI_YES, ""), SECOND_ONLY }
#define BOTH "user:a" END "assistant:[[b" END "]]user:hi" END "assistant:[[yes" END "]]"
#define PLAIN "user:hi" END "assistant:[[yes" END "]]"

static const char *const understood[][2] = {
    /* Calls and their results. */
    {CHAT(USER("hi") ", {'role': 'assistant', 'content': null, 'tool_calls': [{'type': 'function', "
                     "'function': " TIDE "}]}",
          ""),
     CALLED},
    {CHAT(USER("hi") ", {'role': 'assistant', 'tool_calls': [" TIDE "]}", ""), CALLED},
    {CHAT(USER("hi") ", {'role': 'assistant', 'tool_calls': [" TIDE_TEXT "]}", ""), CALLED},
    {CHAT(USER("hi") ", {'role': 'assistant', 'content': null, 'function_call': " TIDE
                     "}, {'role': 'function', 'content': '5'}",
          ""),
     CALLED "tool:5" END},
    {CHAT(USER("hi") ", {'from': 'function_call', 'value': " TIDE_TEXT
                     "}, {'from': 'observation', 'value': '5'}",
          ""),
     CALLED "tool:5" END},
    {CHAT(USER("hi") ", {'from': 'function_call', 'value': '<think>x</think> <tool_call>{\\'name\\': "
                     "\\'a\\'}</tool_call>'}",
          ""),
     "user:hi" END "assistant:[[<think>x</think><{'name': 'a', 'arguments': {}}>" END "]]"},
    {CHAT(HI_YES ", {'role': 'tool_call', 'content': " TIDE_TEXT "}, {'role': 'tool_call', 'content': " TIDE
                 "}, {'role': 'tool_response', 'content': {'at': 5}}",
          ""),
     "user:hi" END "assistant:[[yes<" TIDE "><" TIDE ">" END "]]tool:{'at': 5}" END},
    {CHAT(USER("hi") ", {'type': 'function_call', 'name': 'tide', 'arguments': {'port': 'Dover'}}, {'type': "
                     "'function_call_output', 'output': '5'}",
          ""),
     CALLED "tool:5" END},
    {CHAT(USER("hi") ", {'role': 'assistant', 'content': [{'type': 'tool_use', 'name': 'tide', 'input': "
                     "{'port': 'Dover'}}]}, {'role': 'user', 'content': [{'type': 'tool_result', 'content': "
                     "'5'}]}",
          ""),
     CALLED "tool:5" END},
    {CHAT(USER("hi") ", {'role': 'assistant', 'content': [{'type': 'tool_call', 'value': " TIDE_TEXT "}]}",
          ""),
     CALLED},
    /* Tools. */
    {CHAT(HI_YES, ", 'tools': [{'name': 'a', 'default': null, 'most': 1.0}]"),
     "tools:[{'name': 'a', 'default': null, 'most': 1.0}]" END PLAIN},
    {CHAT(HI_YES, ", 'tools': '[{\\'name\\':\\'a\\'}]'"), "tools:[{'name': 'a'}]" END PLAIN},
    {CHAT(HI_YES, ", 'functions': [{'name': 'a'}]"),
     "tools:[{'type': 'function', 'function': {'name': 'a'}}]" END PLAIN},
    {CHAT(HI_YES, ", 'tools': '[]', 'images': []"), PLAIN},
    /* Reasoning, names and variables. */
    {CHAT(USER("hi") "," REPLY("yes", ", 'reasoning_content': 'so'"), ""),
     "user:hi" END "assistant:[[(so)yes" END "]]"},
    {CHAT(USER("hi") "," REPLY("yes", ", 'thinking': 'so'"), ""),
     "user:hi" END "assistant:[[(so)yes" END "]]"},
    {CHAT(USER("hi") ", {'role': 'assistant', 'content': [{'type': 'reasoning', 'value': 's'}, {'type': "
                     "'thinking', 'thinking': 'o'}, {'type': 'text', 'value': 'yes'}]}",
          ""),
     "user:hi" END "assistant:[[(so)yes" END "]]"},
    {CHAT("{'role': 'user', 'name': 'Al', 'content': 'hi'}," REPLY("yes", ""), ""),
     "user/Al:hi" END "assistant:[[yes" END "]]"},
    {CHAT(HI_YES, ", 'chat_template_kwargs': {'enable_thinking': false}"), "brief" END PLAIN},
    {CHAT(HI_YES, ", 'enable_thinking': false"), "brief" END PLAIN},
    /* Marks. */
    MARKED("'weight': 0"),
    MARKED("'weight': 0.0"),
    MARKED("'loss': false"),
    MARKED("'loss_scale': 0"),
    MARKED("'loss_weight': 0.0"),
    MARKED("'train': false"),
    MARKED("'training': 'False'"),
    MARKED("'masked': true"),
    MARKED("'train_detail': [{'begin_offset': 0, 'end_offset': 1, 'train': false}]"),
    {CHAT(USER("hi") ", {'role': 'assistant', 'content': [{'type': 'text', 'text': 'no', 'train': "
                     "false}]}," HI_YES,
          ""),
     SECOND_ONLY},
    {CHAT("{'role': 'user', 'content': 'hi', 'loss_weight': 0}," REPLY("yes", ", 'weight': null"),
          ", 'label': true"),
     PLAIN},
    {"{'segments': [{'text': 'hi', 'label': false}, {'text': ' yes" EOS "', 'label': true}]}",
     "hi[[ yes" EOS "]]"},
    /* Earlier turns and system texts. */
    {CHAT(HI_YES, ", 'system': 's', 'history': [['a', 'b']]"), "system:s" END BOTH},
    {CHAT("{'role': 'system', 'content': 's'}," HI_YES,
          ", 'system': 's', 'history': [" USER("a") "," REPLY("b", "") "]"),
     "system:s" END BOTH},
    {"{'conversation': [{'system': 's', 'input': 'a', 'output': 'b'}, {'human': 'hi', 'assistant': 'yes'}]}",
     "system:s" END BOTH},
    {"{'prompt': [" USER("hi") "," REPLY("no", "") "," USER("hi") "], 'completion': 'yes'}", SECOND_ONLY},
    {"{'system_prompt': 's', 'prompt': 'hi', 'completion': [" REPLY("yes", "") "]}", "system:s" END PLAIN},
    /* The chosen reply of a pair. */
    {CHAT(USER("hi") "," REPLY("no", "") "," USER("hi"), ", 'chosen': {'from': 'gpt', 'value': 'yes'}"),
     SECOND_ONLY},
    {"{'prompt': 'hi', 'chosen': [" HI_YES "]}", PLAIN},
    {"{'prompt': 'hi', 'chosen': ' yes'}", "hi[[ yes" EOS "]]"},
    /* One end token. */
    {"{'text': 'a cat" EOS "'}", "a[[ cat" EOS "]]"},
    {"{'prompt': 'hi', 'completion': ' yes" EOS "'}", "hi[[ yes" EOS "]]"},
};

TEST_LOOP(every_part_of_these_rows_is_used, ARRAY_COUNT(understood)) {
    ASSERT_OK(load(understood[_i][0]));
    assert_example(0, understood[_i][1]);
    ck_assert_str_eq(set.warnings, "");
}

TEST(a_pair_keeps_its_history_and_system_text_as_a_chat) {
    const char *row = "{'query': 'hi', 'response': 'yes', 'system': 's', 'history': '[[\\'a\\', \\'b\\']]'}";
    ASSERT_ERROR(load(row), DROVER_ERROR_INPUT, "the row has a history, which needs chat: true");
    dataset.chat = true;
    ASSERT_OK(load(row));
    assert_example(0, "system:s" END BOTH);
    ck_assert_str_eq(set.inputs[0], "system: s\n\nuser: a\n\nassistant: b\n\nuser: hi");
    dataset.prompt = "{query}";
    dataset.completion = "{response}";
    ASSERT_OK(load(row));
    assert_example(0, "system:s" END BOTH);
}

TEST(two_whole_conversations_are_split_where_they_differ) {
    ASSERT_OK(load("{'chosen': [" USER("hi") "," REPLY("no", "") "," HI_YES "], 'rejected': [" USER(
        "hi") "," REPLY("no", "") "," USER("hi") "," REPLY("nay", "") "]}"));
    assert_example(0, SECOND_ONLY);
    ASSERT_CONTAINS(set.warnings, "'rejected' is for preference training (task: dpo)");
    ASSERT_OK(
        load("{'chosen': 'Human: hi\\n\\nAssistant: I do', 'rejected': 'Human: hi\\n\\nAssistant: I did'}"));
    assert_example(0, "Human: hi\n\nAssistant:[[ I do" EOS "]]");
}

TEST(a_rows_variables_come_before_the_datasets) {
    dataset.chat_variables = "{\"enable_thinking\": false, \"tone\": 1}";
    ASSERT_OK(load(CHAT(HI_YES, "") CHAT(HI_YES, ", 'chat_template_kwargs': {'enable_thinking': true}")));
    assert_example(0, "brief" END PLAIN);
    assert_example(1, PLAIN);
    ck_assert_str_eq(set.warnings, "not used: 'chat_template_kwargs.tone'");
}

TEST(arguments_stay_json_text_unless_the_dataset_says_to_parse_them) {
    const char *row = CHAT(USER("hi") ", {'role': 'assistant', 'tool_calls': [{'name': 'tide', 'arguments': "
                                      "'{\\'port\\':\\'Dover\\'}'}]}",
                           "");
    ASSERT_OK(load(row));
    assert_example(0, "user:hi" END
                      "assistant:[[<{'name': 'tide', 'arguments': '{\\'port\\':\\'Dover\\'}'}>" END "]]");
    ASSERT_CONTAINS(set.warnings, "parse_arguments: true");
    dataset.parse_arguments = true;
    ASSERT_OK(load(row));
    assert_example(0, CALLED);
    ck_assert_str_eq(set.references[0], quoted(TIDE));
}

TEST(parquet_gives_a_call_only_its_own_arguments) {
    const char *expected =
        "user:hi" END "assistant:[[<" TIDE "><{'name': 'wind', 'arguments': {'knots': 4}}>" END "]]";
    ASSERT_OK(load_file(TEST_FIXTURES "/data/json_turns.parquet"));
    assert_example(0, expected);
    ASSERT_ERROR(load_file(TEST_FIXTURES "/data/struct_turns.parquet"), DROVER_ERROR_INPUT,
                 "row 2: the row has 'images'");
    dataset.limit = 1;
    ASSERT_OK(load_file(TEST_FIXTURES "/data/struct_turns.parquet"));
    assert_example(0, expected);
    ck_assert_str_eq(set.warnings, "");
}

TEST(a_dropped_row_is_counted_under_its_cause) {
    char warning[EXAMPLES_WARNING_BYTES];
    options.max_length = 30;
    ASSERT_OK(load(CHAT(HI_YES, "") CHAT(HI_YES, ", 'kto_tag': false") CHAT(HI_YES, ", 'label': false")
                       CHAT(USER("hi"), "") CHAT(USER("hi") "," REPLY("no", ", 'loss': false"), "")
                           CHAT(USER("1234567890123456789012345678901") "," REPLY("no", ""), "")));
    ck_assert(set.count == 1 && examples_warning(&set, warning, sizeof warning));
    ck_assert_str_eq(warning, "1 of 6 rows was dropped, having no graded token within max_length; "
                              "2 of 6 rows were left out, being marked as not to be learnt by 'kto_tag'; "
                              "1 of 6 rows was left out, having every reply marked as not to be learnt; "
                              "1 of 6 rows was dropped, having no reply");
    ASSERT_OK(load_file(test_write("f.csv", "text,label,weight\na b,false,1\n,true,1\nc d,true,0\n")));
    ck_assert_uint_eq(set.count, 1);
    ASSERT_CONTAINS(set.warnings, "by 'weight'; 1 of 3 rows was dropped, being empty; not used: 'label'");
}

TEST(blank_columns_and_marks_under_templates_are_counted) {
    dataset.prompt = "{q}";
    dataset.completion = "{a}";
    const char *rows = "q,a,label\n,b c,true\na,,false\na,,true\n";
    ASSERT_OK(load_file(test_write("f.csv", rows)));
    ck_assert_uint_eq(set.count, 3);
    ASSERT_CONTAINS(set.warnings,
                    "the prompt is empty in 1 of 3 rows; the completion is empty in 2 of 3 rows; "
                    "'label' is false or 0 in 1 of 3 rows");
    dataset.prompt = "{q}?";
    dataset.completion = "{label}";
    ASSERT_OK(load_file(test_write("f.csv", rows)));
    ck_assert_str_eq(set.warnings, "");
}

TEST(a_key_that_the_template_names_but_does_not_write_is_unused) {
    ASSERT_OK(load(CHAT(USER("hi") "," REPLY("yes", ", 'name': 'Bo'"), "")));
    ck_assert_str_eq(set.warnings, "not used: 'messages.name'");
    ASSERT_OK(load(CHAT(USER("hi") "," REPLY("yes", ", 'name': 'Bo'"), "")
                       CHAT("{'role': 'user', 'name': 'Al', 'content': 'hi'}," REPLY("yes", ""), "")));
    ck_assert_str_eq(set.warnings, "");
}

TEST(what_cannot_be_honoured_is_refused) {
    const char *cases[][2] = {
        {CHAT(HI_YES, ", 'videos': ['a.mp4']"), "the row has 'videos'"},
        {CHAT("{'role': 'user', 'content': [{'type': 'image_url', 'image_url': {}}]}", ""),
         "not text, but image_url"},
        {CHAT(REPLY("no", ", 'loss_scale': 2"), ""), "its loss_scale is '2'"},
        {CHAT(REPLY("no", ", 'train_detail': [{'train': true}, {'train': false}]"), ""),
         "grades only a part"},
        {CHAT("{'role': 'assistant', 'content': [{'text': 'a', 'weight': 0}, {'text': 'b'}]}", ""),
         "only some of its parts"},
        {CHAT("{'from': 'function_call', 'value': 'tide(1)'}", ""), "a tool call needs a 'name'"},
        {CHAT(HI_YES, ", 'tools': 'tide'"), "'tools' must be a list of JSON objects"},
        {CHAT(HI_YES, ", 'tools': '[{'"), "'tools': invalid JSON"},
    };
    for (size_t i = 0; i < ARRAY_COUNT(cases); i++)
        ASSERT_ERROR(load(cases[i][0]), DROVER_ERROR_INPUT, cases[i][1]);
}

static drover_status count_flushed(void *user, const examples *some, drover_error *err) {
    buffer_printf(user, "%zu:%s ", some->count, some->inputs[some->count - 1]);
    return buffer_status(user, err);
}

TEST(prompts_alone_can_be_streamed) {
    options.prompts_only = true;
    ASSERT_OK(load(CHAT(HI_YES, ", 'label': false") CHAT(USER("a"), "")));
    assert_example(0, "user:hi" END "assistant:");
    assert_example(1, "user:a" END "assistant:");
    buffer seen = {0};
    options.flush = count_flushed;
    options.flush_user = &seen;
    options.flush_rows = 2;
    ASSERT_OK(load_file(test_write("f.csv", "prompt\na\nb\nc\n")));
    ck_assert_str_eq(buffer_text(&seen), "2:b 1:c ");
    buffer_free(&seen);
}

/* Puts a new key into one of the row's objects, as the first or the last. Not into those whose keys are free:
 * a call's arguments, and tools. */
static void add_key(buffer *out, const char *row, const char *key, random_stream *random) {
    const char *places[32],
        *tools = strstr(row, "'tools'") ? strstr(row, "'tools'") : strstr(row, "'functions'");
    size_t count = 0;
    for (const char *at = row; (at = strchr(at, '{')) && (!tools || at < tools); at++)
        if (at[1] == '\'' && strncmp(at, "{'port'", 7) != 0 && strncmp(at, "{'at'", 5) != 0)
            places[count++] = at + 1;
    const char *values[] = {"1", "'x'", "null", "[1]", "{'a': 'b'}", "false", "''"};
    const char *place = count ? places[random_below(random, count)] : row;
    buffer_printf(out, "%.*s'%s': %s, %s\n", (int)(place - row), row, key,
                  values[random_below(random, ARRAY_COUNT(values))], place);
}

TEST_LOOP(an_unknown_column_or_key_is_named_once_in_every_shape, 4) {
    const char *others[] = {
        "{'instruction': 'a', 'input': 'b', 'output': 'c'}",
        "{'instruction': 'a', 'context': 'b', 'response': 'c'}",
        "{'prompt': 'a', 'response': 'b'}",
        "{'query': 'a', 'response': 'b'}",
        "{'question': 'a', 'chosen': 'b'}",
        "{'conversations': [{'from': 'human', 'value': 'a'}, {'from': 'gpt', 'value': 'b'}]}"};
    random_stream random = {.key = (uint64_t)_i};
    for (size_t i = 0; i < ARRAY_COUNT(understood) + ARRAY_COUNT(others); i++) {
        const char *row = i < ARRAY_COUNT(others) ? others[i] : understood[i - ARRAY_COUNT(others)][0];
        char key[] = "zq????";
        for (char *c = key + 2; *c; c++)
            *c = (char)('a' + random_below(&random, 26));
        buffer rows = {0};
        buffer_printf(&rows, "%s\n", row);
        for (uint64_t n = 1 + random_below(&random, 2), seed = random_next(&random); n; n--)
            add_key(&rows, row, key, &(random_stream){.key = seed});
        ASSERT_OK(load(rows.data));
        const char *named = strstr(set.warnings, key);
        ck_assert_msg(named && !strstr(named + 1, key), "%s gave: %s", rows.data, set.warnings);
        ck_assert(memcmp(set.tokens, set.tokens + set.lengths[0], set.lengths[0] * sizeof *set.tokens) == 0 ||
                  strstr(rows.data, "'function': {'zq"));
        buffer_free(&rows);
    }
}

TEST_LOOP(every_failed_allocation_in_a_chat_is_reported, 3) {
    ASSERT_OK(load(understood[_i == 0 ? 6 : _i == 1 ? 16 : 33][0]));
    assert_failed_allocations_are_reported(&dataset, &options);
}

/* ---- Preference pairs ---- */

#define NO REPLY("no", "")
#define YES REPLY("yes", "")
#define ASKED "user:hi" END "assistant:"
#define EARLIER "user:hi" END "assistant:b" END ASKED
#define CHAT_PAIR(row, prompt)                                                                               \
    { row, prompt "[[yes" END "]]", prompt "[[no" END "]]" }
#define TEXT_PAIR(row)                                                                                       \
    { row, "the cat[[ sat" EOS "]]", "the cat[[ is red" EOS "]]" }
#define THREE USER("hi") "," REPLY("b", "") "," USER("hi")

static const char *const preferences[][3] = {
    TEXT_PAIR("{'prompt': 'the cat', 'chosen': ' sat', 'rejected': ' is red" EOS "'}"),
    TEXT_PAIR("{'chosen': 'the cat sat', 'rejected': 'the cat is red'}"),
    TEXT_PAIR("{'query': 'the cat', 'response': ' sat', 'rejected_response': ' is red'}"),
    TEXT_PAIR("prompt,chosen,rejected\nthe cat, sat, is red\n"),
    CHAT_PAIR("{'prompt': [" THREE "], 'chosen': [" YES "], 'rejected': [" NO "]}", EARLIER),
    CHAT_PAIR("{'chosen': [" THREE "," YES "], 'rejected': [" THREE "," NO "]}", EARLIER),
    CHAT_PAIR("{'prompt': 'hi', 'chosen': [" HI_YES "], 'rejected': [" USER("hi") "," NO "]}", ASKED),
    CHAT_PAIR(CHAT(HI_YES, ", 'chosen': [" HI_YES "], 'rejected': [" USER("hi") "," NO "]"), ASKED),
    CHAT_PAIR(CHAT(THREE "," YES, ", 'rejected_response': 'no'"), EARLIER),
    CHAT_PAIR(CHAT(THREE "," YES, ", 'rejected_messages': [" THREE "," NO "]"), EARLIER),
    CHAT_PAIR(
        "{'conversations': [{'from': 'human', 'value': 'hi'}], 'chosen': {'from': 'gpt', 'value': 'yes'}, "
        "'rejected': {'from': 'gpt', 'value': 'no'}, 'system': 's'}",
        "system:s" END ASKED),
};

TEST_LOOP(a_pair_becomes_two_examples_with_one_prompt, ARRAY_COUNT(preferences)) {
    options.task = CONFIG_TASK_DPO;
    ASSERT_OK(load(preferences[_i][0]));
    ck_assert_uint_eq(set.count, 2);
    ck_assert_uint_eq(set.prompt_lengths[0], set.prompt_lengths[1]);
    assert_example(0, preferences[_i][1]);
    assert_example(1, preferences[_i][2]);
    ck_assert_str_eq(set.warnings, "");
}

TEST(alpaca_pairs_and_templates_may_be_chats) {
    options.task = CONFIG_TASK_DPO;
    dataset.chat = true;
    ASSERT_OK(load(
        "{'instruction': 'hi', 'input': '', 'chosen': 'yes', 'rejected': 'no', 'history': [['hi', 'b']]}"));
    assert_example(1, EARLIER "[[no" END "]]");
    dataset.prompt = "{q}";
    dataset.chosen = "{good}";
    dataset.rejected = "{bad}!";
    ASSERT_OK(load("{'q': 'hi', 'good': 'yes', 'bad': 'no'}"));
    assert_example(1, ASKED "[[no!" END "]]");
    ck_assert_str_eq(set.references[0], "yes");
    ck_assert_str_eq(set.references[1], "no!");
    ck_assert_str_eq(set.inputs[1], "hi");
}

TEST(pairs_are_cut_dropped_and_counted_whole) {
    options.task = CONFIG_TASK_DPO;
    options.max_length = 6;
    ASSERT_OK(load("{'prompt': 'a', 'chosen': ' a a a a a a a', 'rejected': ' the a a a a a a'}\n"
                   "{'prompt': 'a a a a a a a', 'chosen': ' a', 'rejected': ' the'}\n"
                   "{'prompt': '', 'chosen': 'a', 'rejected': 'the'}\n"
                   "{'prompt': 'a', 'chosen': ' a', 'rejected': ' a'}\n"));
    ck_assert_uint_eq(examples_rows(&set), 2);
    ck_assert_uint_eq(set.lengths[0] + set.lengths[1], 12);
    ck_assert_uint_eq(set.truncated, 1);
    ck_assert_uint_eq(set.dropped, 1);
    ASSERT_CONTAINS(set.warnings, "1 of 4 rows was dropped, having no prompt");
    ASSERT_CONTAINS(set.warnings, "in 1 of 4 pairs the two replies are the same");
    ck_assert_int_eq(load("{'prompt': 'a', 'chosen': ' a'}"), DROVER_ERROR_INPUT);
    ASSERT_CONTAINS(test_err.message, "no column 'rejected'");
}

TEST_LOOP(every_failed_allocation_in_a_pair_is_reported, 2) {
    options.task = CONFIG_TASK_DPO;
    ASSERT_OK(load(preferences[_i ? 9 : 1][0]));
    assert_failed_allocations_are_reported(&dataset, &options);
}
