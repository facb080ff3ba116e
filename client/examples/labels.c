#include "client/examples/labels.h"

#include <ctype.h>
#include <drover/model.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

#include "common/text.h"

enum { MAX_LABEL_BYTES = 1000, MOST_NAMED = 5 };

bool labels_are_scores(const label_reader *r) {
    return r->head ? r->head->kind == CLASSIFY_SCORE : r->b->options->task == CONFIG_TASK_REGRESS;
}

/* ---- Names ---- */

/* As Python prints an int: "007" is a name, not a number. */
static bool is_integer(const char *text) {
    text += *text == '-';
    size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits < 16 && !text[digits] && (*text != '0' || digits == 1);
}

/* A number is an index only where no name is a number, or 1 would be ambiguous among the names 1 to 5. */
static bool takes_numbers(const label_index *index) {
    for (size_t i = 0; i < index->count; i++)
        if (is_integer(index->names[i]))
            return false;
    return true;
}

static int32_t find_name_or_number(const label_index *index, bool numbers, const char *value) {
    int32_t found = label_index_find(index, value);
    if (found >= 0 || !numbers || !is_integer(value))
        return found;
    long long number = strtoll(value, NULL, 10);
    return number >= 0 && number < (long long)index->count ? (int32_t)number : -1;
}

static bool is_numbered(const classify_labels *head, const char *prefix) {
    for (size_t i = 0; i < head->count; i++) {
        char name[TEXT_NUMBER_BYTES];
        snprintf(name, sizeof name, "%s%zu", prefix, i);
        if (strcmp(head->names[i], name) != 0)
            return false;
    }
    return true;
}

bool classify_is_unnamed(const classify_labels *head) {
    return is_numbered(head, "LABEL_");
}

/* ---- Reading ---- */

drover_status labels_open(label_reader *r, examples_builder *b, const classify_labels *head) {
    const config_strings *given = &b->dataset->label_names;
    *r = (label_reader){
        .b = b, .head = head, .given = label_index_make(&b->memory, given->items, given->count)};
    if (head)
        r->of_head = label_index_make(&b->memory, head->names, head->count);
    return arena_status(&b->memory, b->err);
}

/* Leaves the value in r->text, without spaces round it and without the ".0" that pandas gives a column of
 * integers that has gaps. */
static drover_status tidy(label_reader *r, const data_value *value) {
    if (value->kind == DATA_LIST || value->kind == DATA_OBJECT)
        return error_input(r->b->err, "a label must be a name or a number, and this is %s",
                           value->kind == DATA_LIST ? "a list" : "an object");
    const char *text = value->text + strspn(value->text, " \t");
    size_t length = strlen(text);
    while (length && strchr(" \t\r\n", text[length - 1]))
        length--;
    if (length > MAX_LABEL_BYTES)
        return error_input(r->b->err, "the label '%.40s...' is longer than 1,000 bytes", text);
    r->text.size = 0;
    buffer_printf(&r->text, "%.*s", (int)length, text);
    TRY(buffer_status(&r->text, r->b->err));
    char *point = strchr(r->text.data, '.');
    if (point && point[1] && !point[1 + strspn(point + 1, "0")]) {
        *point = '\0';
        if (is_integer(r->text.data))
            buffer_resize(&r->text, (size_t)(point - r->text.data));
        else
            *point = '.';
    }
    return DROVER_OK;
}

static bool is_known(const label_reader *r, const char *name) {
    return label_index_find(&r->given, name) >= 0 || label_index_find(&r->of_head, name) >= 0;
}

/* GLUE marks a row without a label by -1, but that is also a class in many files. It is a mark only where the
 * classes are known, and lack it. */
static bool means_none(const label_reader *r, const data_value *value) {
    const char *text = r->text.data;
    if (!*text || (value->kind == DATA_NUMBER && strcmp(text, "NaN") == 0))
        return true;
    if (labels_are_scores(r))
        return strcasecmp(text, "nan") == 0 || strcmp(text, "-") == 0;
    bool classes_known = r->head || r->given.count;
    bool is_mark = strcmp(text, "-") == 0 || (value->untyped && strcmp(text, "NaN") == 0) ||
                   (classes_known && strcmp(text, "-1") == 0);
    return is_mark && !is_known(r, text);
}

static drover_status add_value(label_reader *r, const data_value *row) {
    examples_builder *b = r->b;
    uint32_t number = text_table_add(&r->values, r->text.data, r->text.size);
    if (number == TABLE_NONE)
        return error_memory(b->err);
    if (number >= DROVER_MAX_LABELS)
        return error_input(b->err, "the column has more than %d labels; for scores, use task: regress",
                           DROVER_MAX_LABELS);
    if (number == BUFFER_COUNT(&r->places, const char *)) {
        const char *place =
            arena_printf(&b->memory, "%s:%u", b->reader.files.items[b->reader.file].name, row->line);
        buffer_append(&r->places, (const void *)&place, sizeof place);
    }
    buffer_append(&r->items, &number, sizeof number);
    return DROVER_OK;
}

/* Copies a string in either of Python's quotes, and returns what follows it. */
static const char *copy_quoted(const char *at, const char *end, buffer *json) {
    buffer_append_byte(json, '"');
    for (char quote = *at++; at < end && *at != quote; at++) {
        bool escaped = *at == '\\' && ++at < end;
        if (*at == '"' || (escaped && *at != '\''))
            buffer_append_byte(json, '\\');
        buffer_append_byte(json, *at);
    }
    if (at < end)
        buffer_append_byte(json, '"');
    return at < end ? at + 1 : end;
}

/* The items between a list's brackets, as JSON. Python has True and False; NumPy, whose arrays `datasets`
 * writes to a CSV, also has no commas, and "1." for 1.0. */
static void list_as_json(const char *at, const char *end, buffer *json) {
    buffer_append_byte(json, '[');
    while ((at += strspn(at, ", \t\r\n")) < end) {
        buffer_append_text(json, json->size > 1 ? "," : "");
        if (*at == '\'' || *at == '"') {
            at = copy_quoted(at, end, json);
            continue;
        }
        size_t length = 1 + strcspn(at + 1, ", \t\r\n]");
        bool boolean = text_starts_with(at, "True") || text_starts_with(at, "False");
        buffer_append_byte(json, (char)(boolean ? tolower(*at) : *at));
        buffer_append(json, at + 1, length - 1);
        at += length;
        buffer_append_text(json, at[-1] == '.' ? "0" : "");
    }
    buffer_append_byte(json, ']');
}

/* A table's cell holds a list as text. `*list` is NULL if the text is none. */
static drover_status parse_list(arena *memory, const data_value *value, data_value **list,
                                drover_error *err) {
    const char *start = value->text + strspn(value->text, " \t"), *end = start + strlen(start);
    while (end > start && strchr(" \t\r\n", end[-1]))
        end--;
    *list = NULL;
    if (value->kind != DATA_TEXT || *start != '[' || end[-1] != ']')
        return DROVER_OK;
    buffer json = {0};
    list_as_json(start + 1, end - 1, &json);
    drover_status status =
        json.failed ? error_memory(err) : data_parse_json(memory, json.data, json.size, list, err);
    buffer_free(&json);
    if (status != DROVER_OK)
        *list = NULL;
    return status == DROVER_ERROR_MEMORY ? status : DROVER_OK;
}

static drover_status read_list(label_reader *r, const data_value *row, const data_value *list) {
    if (r->head && r->head->kind == CLASSIFY_SINGLE && (!list->first || list->first->next))
        return error_input(r->b->err, "the row has a list of labels, but the classifier gives a row one");
    r->lists = true;
    for (const data_value *item = list->first; item; item = item->next) {
        TRY(tidy(r, item));
        if (!r->text.size)
            return error_input(r->b->err, "the list of labels has an empty item");
        TRY(add_value(r, row));
    }
    return DROVER_OK;
}

static drover_status read_classes(label_reader *r, const data_value *row, const data_value *value,
                                  bool *labelled) {
    arena memory = {0};
    data_value *parsed;
    drover_status status = parse_list(&memory, value, &parsed, r->b->err);
    const data_value *list = value->kind == DATA_LIST ? value : parsed;
    if (status == DROVER_OK)
        status = list ? read_list(r, row, list) : tidy(r, value);
    arena_free(&memory);
    TRY(status);
    *labelled = list || !means_none(r, value);
    return *labelled && !list ? add_value(r, row) : DROVER_OK;
}

static drover_status read_score(label_reader *r, const data_value *value, float *score, bool *labelled) {
    TRY(tidy(r, value));
    *labelled = !means_none(r, value);
    double number = 0;
    if (*labelled && (!text_to_double(r->text.data, &number) || !isfinite((float)number)))
        return error_input(r->b->err, "the score '%.60s' is not a number; %s", r->text.data,
                           strpbrk(r->text.data, "0123456789") ? "write one as in -1234.5"
                                                               : "for classes, use task: classify");
    *score = (float)number;
    return DROVER_OK;
}

drover_status labels_read(label_reader *r, const data_value *row, const data_value *value, int32_t *label) {
    size_t before = BUFFER_COUNT(&r->items, uint32_t);
    bool labelled = false;
    float score = 0;
    if (value && value->kind != DATA_NULL)
        TRY(labels_are_scores(r) ? read_score(r, value, &score, &labelled)
                                 : read_classes(r, row, value, &labelled));
    *label = labelled ? 0 : EXAMPLES_UNLABELLED;
    if (!labelled && !r->b->options->keep_unlabelled)
        return DROVER_OK;
    uint32_t count = (uint32_t)(BUFFER_COUNT(&r->items, uint32_t) - before);
    if (labels_are_scores(r))
        buffer_append(&r->scores, &score, sizeof score);
    else
        buffer_append(&r->counts, &count, sizeof count);
    return DROVER_OK;
}

/* ---- Classes ---- */

static const char *value_at(const label_reader *r, size_t number) {
    return text_table_at(&r->values, (uint32_t)number, NULL);
}

static bool is_on(const char *value) {
    return strcmp(value, "1") == 0 || strcmp(value, "true") == 0;
}

/* Lists that are all as long, and hold only 0 and 1, have a flag for each class. Returns that length, or 0.
 */
static size_t count_flags(const label_reader *r) {
    const uint32_t *counts = BUFFER_ITEMS(&r->counts, uint32_t);
    const int32_t *labels = BUFFER_ITEMS(&r->b->arrays->labels, int32_t);
    for (size_t i = 0; i < text_table_count(&r->values); i++)
        if (!is_on(value_at(r, i)) && strcmp(value_at(r, i), "0") != 0 &&
            strcmp(value_at(r, i), "false") != 0)
            return 0;
    size_t width = 0;
    for (size_t row = 0; row < r->b->set->count; row++) {
        if (labels[row] == EXAMPLES_UNLABELLED)
            continue;
        if (counts[row] < 2 || (width && counts[row] != width))
            return 0;
        width = counts[row];
    }
    return width;
}

static int compare_names(const void *left, const void *right, void *numeric) {
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    double x = *(const bool *)numeric ? strtod(a, NULL) : 0, y = *(const bool *)numeric ? strtod(b, NULL) : 0;
    return x != y ? (x > y) - (x < y) : strcmp(a, b);
}

bool labels_sort(const char **names, size_t count) {
    bool numeric = true;
    for (size_t i = 0; i < count; i++)
        numeric &= text_to_double(names[i], &(double){0});
    qsort_r((void *)names, count, sizeof *names, compare_names, &numeric);
    return numeric;
}

/* Two names look alike if they agree under Unicode's NFKC_Casefold, but for full stops at the end. */
static void warn_of_twins(const label_reader *r, const char *const *names, size_t count) {
    text_table seen = {0};
    for (size_t i = 0; i < count; i++) {
        char *folded = (char *)utf8proc_NFKC_Casefold((const utf8proc_uint8_t *)names[i]);
        const char *key = folded ? folded : names[i];
        size_t length = strlen(key);
        while (length > 1 && strchr(". ", key[length - 1]))
            length--;
        uint32_t first = text_table_add(&seen, key, length);
        r->b->arrays->text.failed |= !folded || first == TABLE_NONE;
        free(folded);
        if (first < i)
            examples_warn(
                r->b,
                "'%.60s' and '%.60s' are two classes, though they differ only in case, in Unicode's "
                "forms or by a full stop",
                names[first], names[i]);
        if (first != i)
            break;
    }
    text_table_free(&seen);
}

/* Whether the name has several parts, and is in brackets or has another class among them. */
static bool looks_like_several(const label_reader *r, const char *name) {
    if (!strpbrk(name, ",;|"))
        return false;
    bool found = *name == '[';
    for (size_t length; !found && *(name += strspn(name, ",;| ")); name += length) {
        length = strcspn(name, ",;|");
        found = text_table_find(&r->values, name, length) != TABLE_NONE;
    }
    return found;
}

/* Among classes that are mostly numbers, a word is more often a spreadsheet's "n/a" or "#REF!". */
static void warn_of_stray_words(const label_reader *r, const char *const *names, size_t count) {
    const char *word = NULL;
    size_t numbers = 0;
    for (size_t i = 0; i < count; i++) {
        bool number = text_to_double(names[i], &(double){0});
        numbers += number;
        word = word || number ? word : names[i];
    }
    if (word && numbers > count / 2)
        examples_warn(r->b, "'%.60s' is taken as a class among numbers; an empty cell means no label", word);
}

static void warn_of_classes(const label_reader *r, const char *const *names, size_t count, bool numeric) {
    size_t single = 0;
    while (single < count && !looks_like_several(r, names[single]))
        single++;
    if (single < count)
        examples_warn(r->b,
                      "'%.60s' is taken as one class; write several labels as a list, such as [\"a\", \"b\"]",
                      names[single]);
    if (text_table_find(&r->values, "-1", 2) != TABLE_NONE)
        examples_warn(r->b, "-1 is taken as a class; if it marks rows without a label, give label_names");
    warn_of_stray_words(r, names, count);
    size_t whole = 0;
    while (numeric && whole < count && !strchr(names[whole], '.'))
        whole++;
    if (!numeric)
        warn_of_twins(r, names, count);
    else if (whole < count)
        examples_warn(r->b, "%.40s is taken as a class; for scores, use task: regress", names[whole]);
}

/* The classes where neither a head nor label_names gives them: the flags' places, or the values, sorted. */
static void own_classes(const label_reader *r, size_t flags, const char **names, size_t count) {
    arena *memory = &r->b->arrays->text;
    for (size_t i = 0; i < count; i++)
        names[i] = flags ? arena_printf(memory, "%zu", i) : arena_strdup(memory, value_at(r, i));
    if (!memory->failed)
        warn_of_classes(r, names, count, labels_sort(names, count));
}

/* label_names name the outputs of a head that only numbers them. */
static drover_status choose_classes(const label_reader *r, size_t flags, classify_labels *classes) {
    examples_builder *b = r->b;
    const config_strings *given = &b->dataset->label_names;
    bool by_head =
        r->head &&
        !(given->count == r->head->count &&
          (classify_is_unnamed(r->head) || (is_numbered(r->head, "") && !is_integer(given->items[0]))));
    const char *const *known = by_head ? r->head->names : given->count ? given->items : NULL;
    size_t count = by_head ? r->head->count
                   : known ? given->count
                   : flags ? flags
                           : text_table_count(&r->values);
    if (!by_head && count > DROVER_MAX_LABELS)
        return error_input(b->err, "%s: there are %zu labels, and the most is %d", b->path, count,
                           DROVER_MAX_LABELS);
    const char **names = ARENA_NEW(&b->arrays->text, const char *, count);
    for (size_t i = 0; names && known && i < count; i++)
        names[i] = arena_strdup(&b->arrays->text, known[i]);
    if (names && !known)
        own_classes(r, flags, names, count);
    *classes = (classify_labels){
        .kind = r->lists ? CLASSIFY_MULTI : CLASSIFY_SINGLE, .count = count, .names = names};
    if (r->head)
        classes->kind = r->head->kind;
    if (flags && flags != (given->count ? given->count : count))
        return error_input(b->err, "%s: the rows have %zu flags each, but there are %zu labels", b->path,
                           flags, given->count ? given->count : count);
    return arena_status(&b->arrays->text, b->err);
}

/* `numbers` is of label_names, or without those of the classes. */
static int32_t find_class(const label_reader *r, const label_index *classes, bool numbers,
                          const char *value) {
    if (!r->given.count)
        return find_name_or_number(classes, numbers, value);
    int32_t index = find_name_or_number(&r->given, numbers, value);
    return label_index_find(classes, index >= 0 ? r->given.names[index] : value);
}

static drover_status refuse_unknown(const label_reader *r, const classify_labels *classes,
                                    const int32_t *joined) {
    buffer others = {0}, known = {0};
    size_t first = 0, count = 0;
    for (size_t i = 0; i < text_table_count(&r->values); i++) {
        if (joined[i] >= 0)
            continue;
        if (count++ == 0)
            first = i;
        else if (count <= MOST_NAMED)
            buffer_printf(&others, "%s'%.40s'", count == 2 ? "; nor is " : ", ", value_at(r, i));
    }
    if (count > MOST_NAMED)
        buffer_printf(&others, " or %zu more", count - MOST_NAMED);
    for (size_t i = 0; i < classes->count && i < 3; i++)
        buffer_printf(&known, "%s%.24s", i ? ", " : "", classes->names[i]);
    const char *advice = !r->head ? ""
                         : classify_is_unnamed(classes)
                             ? ". Name its outputs in order with label_names"
                             : ". Remove such rows, or train with label_names that "
                               "list them";
    error_write(r->b->err, DROVER_ERROR_INPUT, "%s: the label '%.60s' is not among the %zu %s (%s%s)%s%s",
                BUFFER_ITEMS(&r->places, const char *)[first], value_at(r, first), classes->count,
                r->head ? "that the classifier was trained on" : "label_names", buffer_text(&known),
                classes->count > 3 ? ", ..." : "", buffer_text(&others), advice);
    buffer_free(&others);
    buffer_free(&known);
    return DROVER_ERROR_INPUT;
}

/* `*joined` gets the class of each value or, with flags, of each place in a list. */
static drover_status join(const label_reader *r, const classify_labels *classes, size_t flags,
                          int32_t **joined) {
    examples_builder *b = r->b;
    const config_strings *given = &b->dataset->label_names;
    size_t count = flags ? flags : text_table_count(&r->values);
    const label_index index = label_index_make(&b->memory, classes->names, classes->count);
    if (!(*joined = ARENA_NEW(&b->memory, int32_t, count)) || b->memory.failed)
        return error_memory(b->err);
    bool numbers = takes_numbers(given->count ? &r->given : &index), unknown = false;
    for (size_t i = 0; i < count; i++) {
        (*joined)[i] = !flags         ? find_class(r, &index, numbers, value_at(r, i))
                       : given->count ? find_class(r, &index, numbers, given->items[i])
                                      : (int32_t)i;
        if (flags && (*joined)[i] < 0)
            return error_input(b->err, "%s: the classifier has no label '%.60s'", b->dataset->where,
                               given->items[i]);
        unknown |= (*joined)[i] < 0;
    }
    return unknown ? refuse_unknown(r, classes, *joined) : DROVER_OK;
}

static drover_status fill_targets(const label_reader *r, size_t flags, const int32_t *joined,
                                  classify_labelling *out) {
    examples_builder *b = r->b;
    size_t width = out->classes.count;
    if (b->set->count * width > LABELS_MAX_TARGETS)
        return error_input(b->err, "%s: %zu rows times %zu labels is more than 250,000,000", b->path,
                           b->set->count, width);
    float *targets = ARENA_NEW(&b->arrays->text, float, b->set->count *width);
    if (!targets)
        return error_memory(b->err);
    const uint32_t *item = BUFFER_ITEMS(&r->items, uint32_t);
    for (size_t row = 0; row < b->set->count; row++)
        for (size_t i = 0; i < BUFFER_ITEMS(&r->counts, uint32_t)[row]; i++, item++)
            if (!flags || is_on(value_at(r, *item)))
                targets[row * width + (size_t)joined[flags ? i : *item]] = 1;
    out->targets = targets;
    return DROVER_OK;
}

static drover_status finish_classes(const label_reader *r, classify_labelling *out) {
    size_t flags = count_flags(r);
    int32_t *joined;
    TRY(choose_classes(r, flags, &out->classes));
    TRY(join(r, &out->classes, flags, &joined));
    if (out->classes.kind == CLASSIFY_MULTI)
        return fill_targets(r, flags, joined, out);
    int32_t *labels = BUFFER_ITEMS(&r->b->arrays->labels, int32_t);
    for (size_t row = 0, item = 0; row < r->b->set->count; row++)
        if (labels[row] != EXAMPLES_UNLABELLED)
            labels[row] = joined[BUFFER_ITEMS(&r->items, uint32_t)[item++]];
    return DROVER_OK;
}

drover_status labels_finish(label_reader *r) {
    static const char *const SCORE[] = {"score"};
    examples_builder *b = r->b;
    if (r->places.failed || r->items.failed || r->counts.failed || r->scores.failed ||
        b->arrays->labels.failed || b->memory.failed)
        return error_memory(b->err);
    if (r->head && r->head->kind == CLASSIFY_SCORE && r->head->count > 1)
        return error_input(b->err, "%s: the model gives %zu scores a row, and only one can be compared",
                           b->dataset->where, r->head->count);
    if (!labels_are_scores(r))
        return finish_classes(r, &b->set->labelling);
    b->set->labelling =
        (classify_labelling){.classes = {.kind = CLASSIFY_SCORE, .count = 1, .names = SCORE},
                             .targets = arena_copy(&b->arrays->text, r->scores.data, r->scores.size)};
    return arena_status(&b->arrays->text, b->err);
}

void labels_free(label_reader *r) {
    text_table_free(&r->values);
    buffer *buffers[] = {&r->places, &r->items, &r->counts, &r->scores, &r->text};
    for (size_t i = 0; i < ARRAY_COUNT(buffers); i++)
        buffer_free(buffers[i]);
}

void classify_append_label(const classify_labelling *labelling, int32_t label, size_t row, buffer *out) {
    const classify_labels *classes = &labelling->classes;
    char number[TEXT_NUMBER_BYTES];
    if (label == EXAMPLES_UNLABELLED || classes->kind == CLASSIFY_SCORE) {
        buffer_append_text(out, label < 0 ? "unlabelled" : text_from_float(labelling->targets[row], number));
        return;
    }
    size_t start = out->size;
    for (size_t i = 0; i < classes->count; i++) {
        if (labelling->targets ? labelling->targets[row * classes->count + i] == 0 : i != (size_t)label)
            continue;
        buffer_append_text(out, out->size > start ? ", " : "");
        text_append_terminal(out, classes->names[i], strlen(classes->names[i]), false);
    }
}
