/* A chat template. What it renders must be UTF-8, which the tokenizer relies on.
 * Seeds: tests/fixtures/templates/[a-z]*.jinja
 */
#include <stdlib.h>

#include "common/text.h"
#include "engine/text/jinja/jinja.h"
#include "tests/fuzz/fuzz.h"

static const char VARIABLES[] = "{\"messages\": [{\"role\": \"system\", \"content\": \" caf\u00e9\\n\"}, "
                                "{\"role\": \"user\", \"content\": \"a b\"},"
                                "{\"role\": \"assistant\", \"content\": \"<think>x</think>y\"}], \"tools\": "
                                "[{\"n\": [1, null]}], \"eos_token\": \"</s>\"}";

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static arena memory;
    static jinja_value variables;
    drover_error err;
    if (!variables.count && jinja_parse_json("", VARIABLES, strlen(VARIABLES), JINJA_DICT, &memory,
                                             &variables, &err) != DROVER_OK)
        abort();
    jinja_template *template;
    buffer out = {0};
    if (jinja_compile((const char *)data, size, size % 2 ? JINJA_FOR_CHATS : JINJA_FOR_TASKS, &template,
                      &err) == DROVER_OK &&
        jinja_render(template, variables, &(struct tm){.tm_mday = 1}, &out, &err) == DROVER_OK &&
        text_utf8_prefix(out.data, out.size) != out.size)
        abort();
    buffer_free(&out);
    jinja_free(template);
    return 0;
}
