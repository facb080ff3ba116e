/* A data set's README.md, whose `configs` choose among its files. */
#include "client/dataset/splits.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *names[] = {"README.md", "a/deep/test.csv", "a/train-0.jsonl",
                                  "data/dev-00000-of-00001.parquet"};
    const config_dataset datasets[] = {{0}, {.name = "a", .split = "test"}};
    for (size_t i = 0; i < ARRAY_COUNT(datasets); i++) {
        arena memory = {0};
        split_choice choice = {.dataset = &datasets[i],
                               .names = {names, ARRAY_COUNT(names)},
                               .card = arena_copy(&memory, data, size)};
        if (choice.card)
            (void)split_choose(&memory, &choice, &(drover_error){0});
        arena_free(&memory);
    }
    return 0;
}
