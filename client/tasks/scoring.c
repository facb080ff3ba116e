#include "client/tasks/scoring.h"

#include <string.h>

#include "client/tasks/keys.h"
#include "common/log.h"
#include "common/regex.h"
#include "proto/metrics.h"

typedef struct {
    const char *metric, *aggregation;
    config_strings regexes_to_ignore, filter_list;
    bool ignore_case, ignore_punctuation, ignore_numbers, as_numbers, weight_by_size;
} metric_keys;

typedef struct {
    const char *name;
    const config_node *filter;
} chain_keys;

typedef struct {
    const char *regex_pattern, *fallback;
    double group_select;
    uint32_t k;
    const config_node *mapping_dict;
    config_strings regexes_to_ignore;
    bool ignore_case, ignore_punctuation;
} filter_keys;

/* clang-format off */
#define OWNER metric_keys
/* The harness gives weight_by_size no meaning here, though many of its files have it. */
#define METRIC_KEYS {TASK_KEY(metric, KEY_TEXT), .flags = KEY_REQUIRED}, {TASK_KEY(aggregation, KEY_TEXT)}, \
    {TASK_KEY(weight_by_size, KEY_BOOL)}, INERT_KEY("higher_is_better")
static const config_key metric_table_keys[] = {METRIC_KEYS, {0}};
static const config_key exact_match_keys[] = {
    METRIC_KEYS, {TASK_KEY(regexes_to_ignore, KEY_LIST)}, {TASK_KEY(ignore_case, KEY_BOOL)},
    {TASK_KEY(ignore_punctuation, KEY_BOOL)}, {TASK_KEY(ignore_numbers, KEY_BOOL)}, {TASK_KEY(as_numbers, KEY_BOOL)}, {0}};
static const config_key aggregate_keys[] = {METRIC_KEYS, {TASK_KEY(filter_list, KEY_LIST)}, {0}};
#undef OWNER

#define OWNER chain_keys
static const config_key chain_table[] = {
    {TASK_KEY(name, KEY_TEXT), .flags = KEY_REQUIRED | KEY_NOT_EMPTY}, {TASK_KEY(filter, KEY_NODE), .flags = KEY_REQUIRED}, {0}};
#undef OWNER

#define OWNER filter_keys
#define FILTER(function, KIND, ...) {function, DROVER__FILTER_KIND__FILTER_KIND_##KIND, (const config_key[]){INERT_KEY("function"), __VA_ARGS__}}
#define REGEX_KEYS {TASK_KEY(regex_pattern, KEY_TEXT)}, {TASK_KEY(group_select, KEY_NUMBER), RANGE(-MANY, MANY)}, {TASK_KEY(fallback, KEY_TEXT)}
static const struct {
    const char *function;
    Drover__FilterKind kind;
    const config_key *keys;
} filter_functions[] = {
    FILTER("take_first", TAKE_FIRST, {0}),
    FILTER("take_first_k", TAKE_FIRST_K, {TASK_KEY(k, KEY_COUNT), RANGE(1, MANY), .flags = KEY_REQUIRED}, {0}),
    FILTER("majority_vote", MAJORITY_VOTE, {0}),
    FILTER("regex", REGEX, REGEX_KEYS, {0}),
    FILTER("multi_choice_regex", MULTI_CHOICE_REGEX, REGEX_KEYS, {TASK_KEY(ignore_case, KEY_BOOL)},
           {TASK_KEY(ignore_punctuation, KEY_BOOL)}, {TASK_KEY(regexes_to_ignore, KEY_LIST)}, {0}),
    FILTER("remove_whitespace", REMOVE_WHITESPACE, {0}),
    FILTER("lowercase", LOWERCASE, {0}),
    FILTER("uppercase", UPPERCASE, {0}),
    FILTER("map", MAP, {TASK_KEY(mapping_dict, KEY_NODE)}, {.name = "default_value", .offset = offsetof(OWNER, fallback), .type = KEY_TEXT}, {0}),
};
#undef OWNER
/* clang-format on */

static drover_status check_patterns(const config_node *at, const char *key, config_strings patterns,
                                    drover_error *err) {
    for (size_t i = 0; i < patterns.count; i++) {
        regex *compiled;
        if (regex_compile(patterns.items[i], strlen(patterns.items[i]), REGEX_PYTHON, &compiled, err) !=
            DROVER_OK)
            return error_wrap(err, "%s: %s", at->where, key);
        regex_free(compiled);
    }
    return DROVER_OK;
}

/* ---- Metrics ---- */

bool task_has_metric(const Drover__Task *task, const char *name) {
    for (size_t i = 0; i < task->n_metrics; i++)
        if (strcmp(task->metrics[i]->name, name) == 0)
            return true;
    const metric_info *info = metric_find(name);
    return !task->n_metrics && info && info->usual >> task->output & 1;
}

static bool fits(const metric_info *info, Drover__TaskOutput output) {
    /* Only the target's classifier tells whether a row has one label or several. */
    return metric_fits(info, output) || (output == DROVER__TASK_OUTPUT__TASK_OUTPUT_CLASSIFY &&
                                         metric_fits(info, DROVER__TASK_OUTPUT__TASK_OUTPUT_MULTI_LABEL));
}

void task_list_figures(const Drover__Task *task, buffer *names) {
    bool open = task->output == DROVER__TASK_OUTPUT__TASK_OUTPUT_CLASSIFY && !task->n_metrics;
    for (const metric_info *info = metric_table; info < metric_table + METRIC_COUNT; info++) {
        bool reported = task_has_metric(task, info->name) ||
                        (open && info->usual >> DROVER__TASK_OUTPUT__TASK_OUTPUT_MULTI_LABEL & 1);
        for (size_t i = 0; reported && (i == 0 || i < task->n_filters); i++) {
            const char *filter = task->n_filters ? task->filters[i]->name : "none";
            buffer_printf(names, strcmp(filter, "none") ? "%s/%s,%s\n" : "%s/%s\n%.0s", task->name,
                          info->name, filter);
        }
    }
}

static drover_status refuse_metric(const config_node *at, const char *name, Drover__TaskOutput output,
                                   drover_error *err) {
    buffer known = {0};
    for (const metric_info *info = metric_table; info < metric_table + METRIC_COUNT; info++)
        if (fits(info, output))
            buffer_printf(&known, "%s%s", known.size ? ", " : "", info->name);
    error_write(err, DROVER_ERROR_INPUT, "%s: the metric '%.100s' is not supported; this output_type has %s",
                at->where, name, buffer_text(&known));
    buffer_free(&known);
    return DROVER_ERROR_INPUT;
}

static drover_status read_metric(arena *memory, const config_node *node, Drover__Task *task,
                                 drover_error *err) {
    const char *name = task_key_text(node, "metric");
    const metric_info *info = name && !strchr(name, ',') ? metric_find(name) : NULL;
    if (name && (!info || !fits(info, task->output)))
        return refuse_metric(node, name, task->output, err);
    metric_keys m = {.metric = ""};
    TRY(task_keys_read(memory, node, "a metric",
                       info && info->kind == METRIC_EXACT_MATCH ? exact_match_keys : metric_table_keys, &m,
                       err));
    if (info && m.aggregation && strcmp(m.aggregation, info->aggregation) != 0)
        return error_input(err, "%s: the aggregation '%.100s' is not supported for %s, which takes %s",
                           node->where, m.aggregation, name, info->aggregation);
    if (task->n_metrics && task_has_metric(task, m.metric))
        return error_input(err, "%s: metric_list holds %s twice", node->where, m.metric);
    TRY(check_patterns(node, "regexes_to_ignore", m.regexes_to_ignore, err));

    Drover__Metric *metric = CODEC_NEW(memory, Metric, metric);
    if (!metric)
        return error_memory(err);
    metric->name = (char *)m.metric;
    metric->regexes_to_ignore = (char **)m.regexes_to_ignore.items;
    metric->n_regexes_to_ignore = m.regexes_to_ignore.count;
    metric->ignore_case = m.ignore_case;
    metric->ignore_punctuation = m.ignore_punctuation;
    metric->ignore_numbers = m.ignore_numbers;
    metric->as_numbers = m.as_numbers;
    task->metrics[task->n_metrics++] = metric;
    return DROVER_OK;
}

drover_status task_read_metrics(arena *memory, const config_node *list, Drover__Task *task,
                                drover_error *err) {
    if (!(task->metrics = ARENA_NEW(memory, Drover__Metric *, task_item_count(list))))
        return error_memory(err);
    for (size_t i = 0; i < task_item_count(list); i++)
        TRY(read_metric(memory, task_item(list, i), task, err));
    return DROVER_OK;
}

/* ---- Filters ---- */

bool task_has_filter(const Drover__Task *task, Drover__FilterKind kind) {
    for (size_t i = 0; i < task->n_filters; i++)
        for (size_t j = 0; j < task->filters[i]->n_filters; j++)
            if (task->filters[i]->filters[j]->kind == kind)
                return true;
    return false;
}

static drover_status read_mapping(arena *memory, const config_node *map, Drover__Filter *filter,
                                  drover_error *err) {
    if (map->kind != NODE_MAP)
        return error_input(err, "%s: mapping_dict must be a map, not %s", map->where,
                           config_node_describe(map));
    if (!(filter->mapping = ARENA_NEW(memory, Drover__TextPair *, map->count)))
        return error_memory(err);
    for (const config_entry *entry = map->entries; entry < map->entries + map->count; entry++) {
        if (entry->value->kind != NODE_SCALAR)
            return error_input(err, "%s: mapping_dict must lead to single values", entry->where);
        Drover__TextPair *pair = CODEC_NEW(memory, TextPair, text_pair);
        if (!pair)
            return error_memory(err);
        pair->from = (char *)entry->key;
        pair->to = (char *)entry->value->text;
        filter->mapping[filter->n_mapping++] = pair;
    }
    return DROVER_OK;
}

static drover_status read_filter(arena *memory, const config_node *node, bool of_replies,
                                 Drover__Filter **out, drover_error *err) {
    const char *function = task_key_text(node, "function");
    if (!function)
        return error_input(err, "%s: a filter needs the key 'function'", node->where);
    size_t which = 0, known = of_replies ? ARRAY_COUNT(filter_functions) : 1;
    while (which < known && strcmp(filter_functions[which].function, function) != 0)
        which++;
    if (which == known)
        return error_input(err, "%s: the filter '%.100s' is not supported%s", node->where, function,
                           of_replies ? "" : " outside generate_until");

    Drover__FilterKind kind = filter_functions[which].kind;
    bool searches = kind == DROVER__FILTER_KIND__FILTER_KIND_REGEX ||
                    kind == DROVER__FILTER_KIND__FILTER_KIND_MULTI_CHOICE_REGEX;
    filter_keys f = {.regex_pattern = searches ? "#### (-?[0-9.,]+)" : "",
                     .fallback = searches ? "[invalid]" : ""};
    TRY(task_keys_read(memory, node, "this filter", filter_functions[which].keys, &f, err));
    if (f.group_select != (int32_t)f.group_select)
        return error_input(err, "%s: group_select must be a whole number", node->where);
    TRY(check_patterns(node, "regex_pattern", (config_strings){&f.regex_pattern, 1}, err));
    TRY(check_patterns(node, "regexes_to_ignore", f.regexes_to_ignore, err));

    Drover__Filter *filter = *out = CODEC_NEW(memory, Filter, filter);
    if (!filter)
        return error_memory(err);
    filter->kind = kind;
    filter->pattern = (char *)f.regex_pattern;
    filter->group_select = (int32_t)f.group_select;
    filter->fallback = (char *)f.fallback;
    filter->k = f.k;
    filter->regexes_to_ignore = (char **)f.regexes_to_ignore.items;
    filter->n_regexes_to_ignore = f.regexes_to_ignore.count;
    filter->ignore_case = f.ignore_case;
    filter->ignore_punctuation = f.ignore_punctuation;
    return f.mapping_dict ? read_mapping(memory, f.mapping_dict, filter, err) : DROVER_OK;
}

static bool has_chain(const Drover__Task *task, const char *name) {
    for (size_t i = 0; i < task->n_filters; i++)
        if (strcmp(task->filters[i]->name, name) == 0)
            return true;
    return false;
}

drover_status task_read_filters(arena *memory, const config_node *list, Drover__Task *task,
                                drover_error *err) {
    bool of_replies = task->output == DROVER__TASK_OUTPUT__TASK_OUTPUT_GENERATE_UNTIL;
    if (!(task->filters = ARENA_NEW(memory, Drover__FilterChain *, task_item_count(list))))
        return error_memory(err);
    for (size_t i = 0; i < task_item_count(list); i++) {
        chain_keys c = {.name = ""};
        TRY(task_keys_read(memory, task_item(list, i), "an item of filter_list", chain_table, &c, err));
        if (has_chain(task, c.name))
            return error_input(err, "%s: filter_list holds '%.100s' twice", task_item(list, i)->where,
                               c.name);
        Drover__FilterChain *chain = CODEC_NEW(memory, FilterChain, filter_chain);
        if (!chain || !(chain->filters = ARENA_NEW(memory, Drover__Filter *, task_item_count(c.filter))))
            return error_memory(err);
        chain->name = (char *)c.name;
        for (; chain->n_filters < task_item_count(c.filter); chain->n_filters++)
            TRY(read_filter(memory, task_item(c.filter, chain->n_filters), of_replies,
                            &chain->filters[chain->n_filters], err));
        task->filters[task->n_filters++] = chain;
    }
    return DROVER_OK;
}

/* ---- Groups ---- */

static void add_aggregate(arena *memory, const metric_keys *m, const char *filter, buffer *all) {
    bool wanted = !m->filter_list.count;
    for (size_t i = 0; i < m->filter_list.count; i++)
        wanted |= strcmp(m->filter_list.items[i], filter) == 0;
    char *name =
        strcmp(filter, "none") ? arena_printf(memory, "%s,%s", m->metric, filter) : (char *)m->metric;
    for (size_t i = 0; name && i < BUFFER_COUNT(all, Drover__GroupMetric *); i++)
        wanted &= strcmp(BUFFER_ITEMS(all, Drover__GroupMetric *)[i]->name, name) != 0;
    Drover__GroupMetric *metric = name && wanted ? CODEC_NEW(memory, GroupMetric, group_metric) : NULL;
    if (!metric)
        return;
    metric->name = name;
    metric->weight_by_size = m->weight_by_size;
    buffer_append(all, (const void *)&metric, sizeof(Drover__GroupMetric *));
}

static drover_status read_aggregate(arena *memory, const config_node *node, const Drover__Task *const *tasks,
                                    size_t task_count, buffer *all, drover_error *err) {
    if (node->kind == NODE_MAP)
        TRY(task_keys_refuse_python(node, err));
    metric_keys m = {.metric = "", .aggregation = "mean", .weight_by_size = true};
    TRY(task_keys_read(memory, node, "an aggregate", aggregate_keys, &m, err));
    if (strcmp(m.aggregation, "mean") != 0)
        return error_input(err, "%s: the aggregation '%.100s' is not supported for a group, which takes mean",
                           node->where, m.aggregation);
    size_t before = all->size;
    for (size_t i = 0; i < task_count; i++)
        for (size_t j = 0; task_has_metric(tasks[i], m.metric) && (j == 0 || j < tasks[i]->n_filters); j++)
            add_aggregate(memory, &m, tasks[i]->n_filters ? tasks[i]->filters[j]->name : "none", all);
    if (all->size == before)
        log_warning("%s: '%.100s' adds no figure to the group: none of its tasks has that metric and filter, "
                    "or it is listed twice",
                    node->where, m.metric);
    return DROVER_OK;
}

drover_status task_read_aggregates(arena *memory, const config_node *list, const Drover__Task *const *tasks,
                                   size_t task_count, Drover__TaskGroup *group, drover_error *err) {
    buffer all = {0};
    drover_status status = DROVER_OK;
    for (size_t i = 0; status == DROVER_OK && i < task_item_count(list); i++)
        status = read_aggregate(memory, task_item(list, i), tasks, task_count, &all, err);
    group->metrics = (Drover__GroupMetric **)arena_copy(memory, buffer_text(&all), all.size);
    group->n_metrics = BUFFER_COUNT(&all, Drover__GroupMetric *);
    memory->failed |= all.failed;
    buffer_free(&all);
    return status == DROVER_OK ? arena_status(memory, err) : status;
}
