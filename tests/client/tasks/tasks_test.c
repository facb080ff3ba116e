#include <stdio.h>
#include <string.h>

#include "client/hub/hub.h"
#include "client/tasks/python.h"
#include "client/tasks/requests.h"
#include "client/tasks/sampler.h"
#include "client/tasks/tasks.h"
#include "tests/support/test.h"

TEST(the_sampler_draws_what_pythons_does) {
    json_t *expected, *draw;
    size_t index;
    ASSERT_OK(json_read_file(TEST_FIXTURES "/tasks/expected.json", 1 << 24, &expected, &test_err));
    ck_assert_uint_gt(json_array_size(json_object_get(expected, "sampled")), 0);
    json_array_foreach(json_object_get(expected, "sampled"), index, draw) {
        json_int_t seed;
        int population, count, last[4];
        ck_assert_int_eq(json_unpack(draw, "[Iii[iiii]]", &seed, &population, &count, &last[0], &last[1],
                                     &last[2], &last[3]),
                         0);
        task_sampler sampler;
        uint32_t drawn[SAMPLER_MAX_DRAWS];
        task_sampler_seed(&sampler, (uint64_t)seed);
        task_sampler_draw(&sampler, (uint32_t)population, (uint32_t)count, drawn);
        ck_assert_mem_eq(drawn + count - 4, last, sizeof last);
    }
    json_decref(expected);
}

static const char *const lists[][2] = {
    {"['a', \"it's\", 'b\\'\\n']", "[\"a\", \"it's\", \"b'\\n\"]"},
    {" ( 1, -2.5, True, None, ) \n", "[1, -2.5, true, null]"},
    {"['\\xe9\\u732b\\U0001f600\\101' '\\d']", "[\"é猫😀A\\\\d\"]"},
    {"['''it's\ntwo''', '']", "[\"it's\\ntwo\", \"\"]"},
    {"[]", "[]"},
    {"[a, b]", NULL},
    {"['a' 1]", NULL},
    {"['a', 'b", NULL},
    {"['\\x4']", NULL},
    {"['a'] and more", NULL},
    {"[,]", NULL},
};

TEST_LOOP(lists_read_as_in_python, ARRAY_COUNT(lists)) {
    json_t *read = python_read_list(lists[_i][0]), *expected = NULL;
    if (lists[_i][1])
        ASSERT_OK(json_parse("expected", lists[_i][1], strlen(lists[_i][1]), &expected, &test_err));
    ck_assert(expected ? json_equal(read, expected) : !read);
    json_decref(read);
    json_decref(expected);
}

TEST(white_space_is_pythons) {
    ck_assert_uint_eq(python_count_words(" a\u00a0 b\x1c"
                                         "c\n"),
                      5);
    ck_assert_uint_eq(python_count_words(""), 1);
    ck_assert_uint_eq(python_stripped_length("é \u3000\n", 7), 2);
    ck_assert(python_need_delimiter("a", "é") && !python_need_delimiter("a\u2003", "b"));
}

typedef struct {
    arena memory;
    task_catalog catalog;
    config_eval_task entry;
    task_set set;
} loaded;

static drover_status load(loaded *l, const char *path) {
    *l = (loaded){.catalog.memory = &l->memory,
                  .entry = {.settings.where = "run.yaml:1", .include = {&path, 1}}};
    return task_set_read(&l->catalog, NULL, (config_eval_tasks){&l->entry, 1}, (config_strings){0}, &l->set,
                         &test_err);
}

static void unload(loaded *l) {
    task_set_close(&l->set);
    task_catalog_free(&l->catalog);
    arena_free(&l->memory);
}

#define REPLIES "task: t\ndataset_path: a/b\ntest_split: test\ndoc_to_text: q\ndoc_to_target: a\n"

static const char *const refusals[][2] = {
    {REPLIES "process_docs: !function utils.clean",
     "t.yaml:6: process_docs needs Python (!function utils.clean)"},
    {REPLIES "metric_list: [{metric: !function utils.rouge}]", "metric_list needs Python"},
    {REPLIES "metric_list: [{metric: rouge1}]", "the metric 'rouge1' is not supported"},
    {REPLIES "metric_list: [{metric: exact_match, aggregation: median}]", "the aggregation 'median'"},
    {REPLIES "metric_list: [{metric: bleu, tokenize: zh}]", "the key 'tokenize' of a metric"},
    {REPLIES "metric_list: [{metric: bleu}, {metric: bleu}]", "bleu twice"},
    {REPLIES "filter_list: [{name: f, filter: [{function: custom}]}]", "the filter 'custom'"},
    {REPLIES "filter_list: [{name: f, filter: [{function: regex, regex_pattern: '('}]}]",
     "t.yaml:6: regex_pattern"},
    {REPLIES "filter_list: [{filter: [{function: take_first}]}]", "needs the key 'name'"},
    {REPLIES "generation_kwargs: {num_beams: 4}", "num_beams must be at most 1"},
    {REPLIES "generation_kwargs: {min_p: 0.1}", "the key 'min_p' of generation_kwargs"},
    {REPLIES "generation_kwargs: {do_sample: true}", "do_sample needs a temperature"},
    {REPLIES "fewshot_config: {sampler: balanced}", "sampler must be default or first_n"},
    {REPLIES "use_prompt: promptsource:*", "the key 'use_prompt'"},
    {REPLIES "doc_to_image: [image]", "the key 'doc_to_image'"},
    {REPLIES "unsafe_code: true", "unsafe_code"},
    {REPLIES "dataset_kwargs: {data_dir: en}", "the key 'data_dir'"},
    {REPLIES "dataset_path: json\ndataset_kwargs: {data_files: a.jsonl}", "no split 'test'"},
    {REPLIES "descripton: x", "the nearest known key is 'description'"},
    {REPLIES "description: '{{ q | shout }}'", "shout"},
    {REPLIES "output_type: multiple_choice", "needs the key 'doc_to_choice'"},
    {REPLIES "test_split: null", "'test_split' or 'validation_split'"},
    {REPLIES "include: t.yaml", "include each other"},
    {REPLIES "include: gone.yaml", "t.yaml:6: there is no file"},
    {"- a list", "must be a map"},
    {"group: g\ntask: [g]", "holds itself"},
    {"group: g\ntask: [piqa, pica]", "'pica'; the nearest is 'piqa'"},
    {"group: g\ntask: [piqa, {task: piqa, num_fewshot: 2}]", "'piqa' would be scored twice"},
    {"group: g\ntask: [piqa]\naggregate_metric_list: [{metric: acc, aggregation: median}]", "for a group"},
};

TEST_LOOP(what_would_change_a_score_is_refused_by_name, ARRAY_COUNT(refusals)) {
    loaded l;
    ASSERT_ERROR(load(&l, test_write("t.yaml", refusals[_i][0])), DROVER_ERROR_INPUT, refusals[_i][1]);
    unload(&l);
}

TEST(python_that_is_overridden_does_no_harm) {
    loaded l;
    test_write("base.yaml", REPLIES "doc_to_text: !function utils.ask\nprocess_docs: !function utils.clean");
    ASSERT_OK(load(&l, test_write("t.yaml", "include: base.yaml\ndoc_to_text: q\nprocess_docs: null")));
    ck_assert_str_eq(l.set.tasks->asked.doc_to_text.node->text, "q");
    ck_assert_str_eq(l.set.tasks->sources.rows->split, "test");
    ck_assert_str_eq(l.set.tasks->requests.stop_strings[0], "\n\n");
    unload(&l);
}

TEST(a_group_holds_its_subgroups_tasks_once_and_no_name_leaves_its_folder) {
    loaded l;
    test_write("deeper/odd.yaml", REPLIES "task: ../up\ntag: odd");
    ASSERT_OK(load(&l, test_write("g.yaml", "group: g\ntask: [mmlu, mmlu_anatomy, odd]")));
    ck_assert_uint_eq(l.set.count, 58);
    ck_assert_uint_eq(l.set.group_count, 6);
    ck_assert_uint_eq(l.set.groups[5].n_tasks, 58);
    ck_assert_str_eq(l.set.tasks[57].message->name, "task.._up");
    unload(&l);
}

static const char *const files[] = {"quiz",   "quiz_from_itself", "quiz_samples", "table",
                                    "ending", "passages",         "replies"};

/* tests/integration holds the scores to the harness's. This takes the same rows through the sanitizers. */
TEST_LOOP(no_request_is_longer_than_the_model_reads, ARRAY_COUNT(files)) {
    char path[4096];
    snprintf(path, sizeof path, "%s/tasks/%s.yaml", TEST_FIXTURES, files[_i]);
    loaded l;
    ASSERT_OK(load(&l, path));
    drover_files model = {0};
    task_prompter prompter = {.spec = l.set.tasks};
    ASSERT_OK(hub_resolve_model(TEST_FIXTURES "/models/gpt2", NULL, HUB_TOKENIZER, &model, &test_err));
    ASSERT_OK(drover_tokenizer_open(&model, &prompter.tokenizer, &test_err));
    task_questions questions;
    ASSERT_OK(task_questions_make(l.set.tasks, &questions, &test_err));
    for (int chat = 0; chat < 2; chat++) {
        l.entry.settings.apply_chat_template = chat;
        task_requests requests = {0};
        ASSERT_OK(task_requests_make(&prompter, &questions, 16, &requests, &test_err));
        examples set = task_requests_view(&requests);
        ck_assert_uint_ge(set.count, questions.rows.n_rows);
        for (size_t i = 0, at = 0; i < set.count; at += set.lengths[i++])
            ck_assert(set.lengths[i] + l.set.tasks->requests.max_new_tokens <= 17 && !set.flags[at]);
        task_requests_free(&requests);
    }
    task_questions_free(&questions);
    drover_tokenizer_free(prompter.tokenizer);
    drover_files_free(&model);
    unload(&l);
}
