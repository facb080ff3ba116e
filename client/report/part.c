#include "client/report/part.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/config/node.h"
#include "common/log.h"

enum { JSON_MAX_BYTES = 256 << 20 };

static drover_status name_in_run(const report_part *part, const char *name, char relative[PATH_MAX],
                                 drover_error *err) {
    TRY(path_join(relative, part->variant, name, err));
    return path_stays_inside(relative) ? DROVER_OK
                                       : error_input(err, "\"%s\" is outside the output folder", relative);
}

drover_status part_path(const report_part *part, const char *name, char path[PATH_MAX], drover_error *err) {
    char relative[PATH_MAX];
    TRY(name_in_run(part, name, relative, err));
    return path_join(path, part->out->folder, relative, err);
}

drover_status part_write(const report_part *part, const char *name, const buffer *contents,
                         drover_error *err) {
    char relative[PATH_MAX];
    TRY(name_in_run(part, name, relative, err));
    return outputs_write(part->out, relative, contents, err);
}

void part_leave_out(const report_part *part, const char *name, const drover_error *cause) {
    json_t *message = json_from_text(cause->message);
    if (!json_object_get(part->unread, name))
        log_warning("the report is incomplete: %s", cause->message);
    json_object_set_new(part->unread, name, message);
}

static bool find(const report_part *part, const char *name, char path[PATH_MAX]) {
    drover_error ignored;
    return part_path(part, name, path, &ignored) == DROVER_OK && file_exists(path);
}

json_t *part_read_json(const report_part *part, const char *name) {
    char path[PATH_MAX];
    drover_error cause;
    json_t *value = NULL;
    if (find(part, name, path) && json_read_file(path, JSON_MAX_BYTES, &value, &cause) != DROVER_OK)
        part_leave_out(part, name, &cause);
    return value;
}

static drover_status visit_lines(FILE *file, const char *path, part_line_fn *visit, void *user,
                                 drover_error *err) {
    char *text = NULL;
    size_t capacity = 0, number = 0, first_bad = 0;
    for (ssize_t length; (length = getline(&text, &capacity, file)) >= 0;) {
        json_t *line = json_try_parse(text, (size_t)length);
        number++;
        if (json_is_object(line))
            visit(user, line);
        else if (!first_bad && text[strspn(text, " \r\n")])
            first_bad = number;
        json_decref(line);
    }
    drover_status status = feof(file) ? DROVER_OK : error_errno(err, "cannot read %s", path);
    free(text);
    return first_bad ? error_input(err, "%s:%zu: is not a JSON object", path, first_bad) : status;
}

void part_each_line(const report_part *part, const char *name, part_line_fn *visit, void *user) {
    char path[PATH_MAX];
    drover_error cause;
    if (!find(part, name, path))
        return;
    FILE *file = fopen(path, "re");
    if ((file ? visit_lines(file, path, visit, user, &cause) : error_errno(&cause, "cannot open %s", path)) !=
        DROVER_OK)
        part_leave_out(part, name, &cause);
    if (file)
        fclose(file);
}

static drover_status read_summary(report_part *part, drover_error *err) {
    char path[PATH_MAX], folder[PATH_MAX];
    TRY(part_path(part, "summary.json", path, err));
    TRY(path_parent(folder, path, err));
    return outputs_read_summary(folder, &part->summary, err);
}

drover_status part_open(report_part *part, output_folder *out, const char *variant, drover_error *err) {
    *part = (report_part){.out = out, .variant = variant, .unread = json_object()};
    drover_status status = part->unread ? read_summary(part, err) : error_memory(err);
    if (status != DROVER_OK) {
        part_close(part);
        return status;
    }
    char path[PATH_MAX];
    drover_error cause;
    if (find(part, "config.resolved.yaml", path) &&
        file_read(path, 16 * CONFIG_MAX_BYTES, &part->config, &cause) != DROVER_OK)
        part_leave_out(part, "config.resolved.yaml", &cause);
    return DROVER_OK;
}

void part_close(report_part *part) {
    json_decref(part->summary);
    json_decref(part->unread);
    buffer_free(&part->config);
    *part = (report_part){0};
}
