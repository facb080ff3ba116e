/* Rows for language modelling, in whatever shape they have, through a template that writes all of a turn. */
#include <stdlib.h>
#include <string.h>

#include "client/examples/examples.h"
#include "common/log.h"
#include "tests/fuzz/fuzz.h"

static drover_tokenizer *open_tokenizer(void) {
    static const char TEMPLATE[] =
        "{{ tools | tojson }}{{ enable_thinking }}{% for m in messages %}{{ m.role }}{{ m.name }}:"
        "{{ m.reasoning_content }}{{ m.content }}{% for c in m.tool_calls or [] %}{{ c | tojson }}{% endfor "
        "%}"
        "<|im_end|>{% endfor %}{% if add_generation_prompt %}assistant:{% endif %}";
    drover_files files;
    drover_tokenizer *tokenizer;
    drover_error err;
    if (drover_files_from_folder(TEST_FIXTURES "/models/gpt2", &files, &err) != DROVER_OK ||
        drover_tokenizer_open(&files, &tokenizer, &err) != DROVER_OK ||
        drover_tokenizer_set_chat_template(tokenizer, TEMPLATE, strlen(TEMPLATE), &err) != DROVER_OK)
        abort();
    drover_files_free(&files);
    return tokenizer;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static drover_tokenizer *tokenizer;
    tokenizer = tokenizer ? tokenizer : open_tokenizer();
    log_set_level(LOG_LEVEL_ERROR);
    config_dataset dataset = {.where = "fuzz",
                              .path = fuzz_file("rows", data, size),
                              .chat = size & 1,
                              .parse_arguments = size & 2,
                              .holdout = size % 7 ? 0 : 0.3};
    examples_options options = {.task = size % 3 ? CONFIG_TASK_CAUSAL_LM : CONFIG_TASK_DPO,
                                .tokenizer = tokenizer,
                                .max_length = 200,
                                .keep_text = true,
                                .prompts_only = size % 5 == 0};
    examples set;
    (void)examples_load(&dataset, &options, &set, &(drover_error){0});
    examples_free(&set);
    return 0;
}
