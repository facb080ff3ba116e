#include "proto/requests.h"

#include "proto/codec.h"

Drover__Metric *requests_add_metric(Drover__Task *task, const char *name, arena *memory) {
    Drover__Metric **metrics = ARENA_NEW(memory, Drover__Metric *, task->n_metrics + 1);
    Drover__Metric *metric = CODEC_NEW(memory, Metric, metric);
    if (!metrics || !metric)
        return NULL;
    for (size_t i = 0; i < task->n_metrics; i++)
        metrics[i] = task->metrics[i];
    metric->name = (char *)name;
    task->metrics = metrics;
    return task->metrics[task->n_metrics++] = metric;
}

void requests_find_answers(Drover__Task *task, const char *pattern, arena *memory) {
    Drover__Filter *filter = CODEC_NEW(memory, Filter, filter);
    Drover__FilterChain *chain = CODEC_NEW(memory, FilterChain, filter_chain);
    if (!filter || !chain)
        return;
    filter->kind = DROVER__FILTER_KIND__FILTER_KIND_ANSWER;
    filter->pattern = (char *)(pattern ? pattern : "");
    chain->name = "none";
    chain->filters = arena_copy(memory, (const void *)&filter, sizeof(Drover__Filter *));
    task->filters = arena_copy(memory, (const void *)&chain, sizeof(Drover__FilterChain *));
    chain->n_filters = task->n_filters = !memory->failed;
}
