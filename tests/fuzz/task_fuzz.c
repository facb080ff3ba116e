/* A task file of lm-evaluation-harness. Each task that loads is then put to a few fixed rows, never to the
 * data that it names.
 *
 * Seeds: tests/fixtures/tasks/?*.yaml tests/fixtures/tasks/_quiz_yaml
 */
#include "client/tasks/python.h"
#include "client/tasks/questions.h"
#include "client/tasks/tasks.h"
#include "common/file.h"
#include "common/text.h"
#include "tests/fuzz/fuzz.h"

static void ask(task_spec *spec) {
    static const config_dataset rows = {.where = "rows", .path = TEST_FIXTURES "/tasks/quiz_test.jsonl"};
    spec->sources.rows = &rows;
    spec->sources.solved_rows = spec->sources.solved_rows ? &rows : NULL;
    task_questions questions;
    drover_error err;
    task_questions_make(spec, &questions, &err);
    task_questions_free(&questions);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    arena memory = {0};
    drover_error err;
    buffer included = {0};
    file_read(TEST_FIXTURES "/tasks/_quiz_yaml", 1 << 16, &included, &err);
    fuzz_file("_quiz_yaml", included.data, included.size);
    buffer_free(&included);

    const char *path = fuzz_file("task.yaml", data, size);
    task_catalog catalog = {.memory = &memory};
    config_eval_task entry = {.settings.where = "fuzz", .include = {&path, 1}};
    task_set set;
    if (task_set_read(&catalog, NULL, (config_eval_tasks){&entry, 1}, (config_strings){0}, &set, &err) ==
        DROVER_OK)
        ask(set.tasks);
    task_set_close(&set);
    task_catalog_free(&catalog);

    const char *text = arena_copy(&memory, data, text_utf8_prefix((const char *)data, size));
    json_decref(text ? python_read_list(text) : NULL);
    arena_free(&memory);
    return 0;
}
