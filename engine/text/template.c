#include <drover/template.h>

#include "engine/text/jinja/jinja.h"

drover_status drover_template_compile(const char *source, size_t length, drover_template **out,
                                      drover_error *err) {
    return jinja_compile(source, length, JINJA_FOR_TASKS, out, err);
}

void drover_template_free(drover_template *compiled) {
    jinja_free(compiled);
}

drover_status drover_template_render(const drover_template *compiled, const char *variables_json,
                                     size_t json_length, char **text, size_t *length, drover_error *err) {
    arena memory = {0};
    buffer out = {0};
    jinja_value variables;
    drover_status status = jinja_parse_json("the template's variables", variables_json, json_length,
                                            JINJA_DICT, &memory, &variables, err);
    if (status == DROVER_OK)
        status = jinja_render(compiled, variables, NULL, &out, err);
    if (length)
        *length = out.size;
    *text = status == DROVER_OK ? buffer_take(&out) : NULL;
    buffer_free(&out);
    arena_free(&memory);
    return status == DROVER_OK && !*text ? error_memory(err) : status;
}
