/* What the table of keys cannot say: defaults that depend on other keys, and keys that exclude each other. */
#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "client/config/loader.h"
#include "common/file.h"
#include "common/log.h"
#include "common/mnli.h"
#include "common/text.h"

/* An error at the place of a field. */
#define REFUSE(l, field, ...)                                                                                \
    (error_write((l)->err, DROVER_ERROR_INPUT, __VA_ARGS__),                                                 \
     error_prepend((l)->err, "%s", config_where((l)->variant, (const void *)(field))), DROVER_ERROR_INPUT)

/* A list of one item, for a default. */
#define LIST_OF_ONE(l, list, item)                                                                           \
    ((list).items = arena_copy((l)->memory, &(item), sizeof(item)), (list).count = (list).items ? 1 : 0)

static drover_status need_base_model(config_loader *l, const void *field, const char *who) {
    if (!l->variant->experiment.base_model.name)
        return REFUSE(l, field, "%s needs experiment.base_model", who);
    return DROVER_OK;
}

static const char *name_from_path(arena *memory, const char *path) {
    char *name = arena_strdup(memory, path_name(path));
    if (!name)
        return NULL;
    char *dot = strrchr(name, '.');
    if (dot)
        *dot = '\0';
    for (char *c = name; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr("_-.", *c))
            *c = '_';
    name += strspn(name, "_-.");
    return *name && strlen(name) <= 100 ? name : "experiment";
}

static drover_status finish_experiment(config_loader *l, config_experiment *e) {
    if (!e->name)
        e->name = name_from_path(l->memory, l->path);
    if (!e->output_dir && e->name)
        e->output_dir = arena_printf(l->memory, "runs/%s", e->name);
    struct tm day = {0};
    if (e->chat_date &&
        (strlen(e->chat_date) != 10 || strptime(e->chat_date, "%Y-%m-%d", &day) != e->chat_date + 10))
        return REFUSE(l, &e->chat_date, "chat_date must be YYYY-MM-DD, not '%.100s'", e->chat_date);
    return arena_status(l->memory, l->err);
}

/* Puts the three labels in lower case. */
static drover_status finish_labels(config_loader *l, config_strings *labels, const char *key) {
    unsigned seen = 0;
    for (size_t i = 0; i < labels->count; i++) {
        for (unsigned n = 0; n < MNLI_LABELS; n++) {
            if (strcasecmp(labels->items[i], mnli_label_names[n]) == 0) {
                labels->items[i] = mnli_label_names[n];
                seen |= 1U << n;
            }
        }
    }
    if (labels->count && (labels->count != MNLI_LABELS || seen != 7))
        return REFUSE(l, labels, "%s must hold entailment, neutral and contradiction, once each", key);
    return DROVER_OK;
}

static drover_status finish_dataset(config_loader *l, const config_dataset *bound, bool mnli) {
    config_dataset *d = (config_dataset *)bound;
    if (!d)
        return DROVER_OK;
    d->chat_template = l->variant->experiment.chat_template;
    d->chat_date = l->variant->experiment.chat_date;
    d->exact_match |= d->answer_pattern != NULL;
    if (d->delimiter && (!strcmp(d->delimiter, "\\t") || !strcasecmp(d->delimiter, "tab")))
        d->delimiter = "\t";
    if (d->delimiter && (d->delimiter[1] || strchr("\"\r\n", d->delimiter[0])))
        return REFUSE(l, &d->delimiter, "delimiter must be one ASCII character, and no quote or line end");
    if (d->descending && !d->sort_by)
        return REFUSE(l, &d->descending, "descending needs sort_by");
    if ((d->prompt || d->completion) + !!d->text + !!d->messages > 1)
        return REFUSE(l, d->text ? &d->text : &d->messages,
                      "a dataset takes one of: prompt and completion, text, or messages");
    if (d->text && (d->chat || d->system))
        return REFUSE(l, &d->text, "text cannot be a chat; use prompt and completion");
    if (mnli &&
        (d->prompt || d->completion || d->text || d->messages || d->system || d->chat || d->exact_match))
        return error_input(l->err,
                           "%s: an mnli stage's dataset takes no prompt, completion, text, chat or "
                           "exact_match; to change the prompt, give the stage a template",
                           d->where);
    return finish_labels(l, &d->label_names, "label_names");
}

static drover_status finish_training(config_loader *l, config_stage *stage) {
    config_training *t = &stage->training;
    if (t->micro_batch_size > t->batch_size)
        t->micro_batch_size = t->batch_size;
    if (t->warmup_steps && t->warmup_ratio > 0)
        return REFUSE(l, &t->warmup_steps, "give warmup_steps or warmup_ratio, not both");
    const void *evaluates = t->eval_steps                ? (const void *)&t->eval_steps
                            : t->early_stopping_patience ? (const void *)&t->early_stopping_patience
                            : t->keep_best               ? (const void *)&t->keep_best
                                                         : NULL;
    if (evaluates && !stage->eval_dataset && !l->lenient)
        return REFUSE(l, evaluates,
                      "eval_steps, early stopping and keep_best need the stage to have an eval_dataset");
    if (evaluates && !t->eval_steps)
        t->eval_steps = 50; /* Not save_steps, which must not change a result. */
    return DROVER_OK;
}

static drover_status finish_adapter(config_loader *l, config_stage *stage, const config_stage *before) {
    config_adapter *adapter = &stage->adapter_config;
    bool given = config_given(l->variant, adapter);
    for (size_t i = 0; i < adapter->rank_pattern.count; i++)
        if (adapter->rank_pattern.items[i].value != floor(adapter->rank_pattern.items[i].value))
            return REFUSE(l, &adapter->rank_pattern.items[i], "a rank must be a whole number");
    TRY(config_adapter_to_json(l, adapter));
    if (stage->mode != CONFIG_MODE_CONTINUE) {
        if (given && stage->init_adapter.name)
            log_warning("%s: adapter_config is not used, since init_adapter brings its own", adapter->where);
        return DROVER_OK;
    }
    if (!before)
        return REFUSE(l, &stage->mode,
                      "the first stage has no adapter to continue; to start from one, use init_adapter");
    if (stage->init_adapter.name)
        return REFUSE(l, &stage->init_adapter,
                      "a stage that continues the last adapter cannot have an init_adapter");
    const config_stage *origin = before;
    while (origin->mode == CONFIG_MODE_CONTINUE)
        origin--;
    if (given && (origin->init_adapter.name || strcmp(adapter->json, before->adapter_config.json) != 0))
        return REFUSE(l, adapter,
                      "this stage continues the adapter of '%s', so it cannot have another "
                      "adapter_config; remove it, or use mode: stack",
                      origin->name);
    *adapter = before->adapter_config;
    return DROVER_OK;
}

static drover_status finish_stage(config_loader *l, size_t index) {
    config_stage *stage = &l->variant->stages.items[index];
    bool mnli = stage->task == CONFIG_TASK_MNLI;
    TRY(need_base_model(l, stage, "a stage"));
    if (strcmp(stage->name, "base") == 0)
        return REFUSE(l, &stage->name,
                      "a stage cannot be called 'base', which is the model without adapters");
    int first = config_find_stage(l->variant, stage->name);
    if (first != (int)index)
        return REFUSE(l, &stage->name, "the stage at %s is also called '%s'",
                      l->variant->stages.items[first].where, stage->name);
    if (!stage->dataset && !l->lenient)
        return error_input(l->err, "%s: the stage '%s' needs the key 'dataset'", stage->where, stage->name);
    if (stage->template_text && !mnli)
        return REFUSE(l, &stage->template_text,
                      "template is for task: mnli; here, use the dataset's prompt and completion");
    TRY(finish_dataset(l, stage->dataset, mnli));
    TRY(finish_dataset(l, stage->eval_dataset, mnli));
    TRY(finish_training(l, stage));
    return finish_adapter(l, stage, index ? stage - 1 : NULL);
}

static drover_status finish_validation(config_loader *l, config_validation *v) {
    const config *c = l->variant;
    const char *last = c->stages.count ? c->stages.items[c->stages.count - 1].name : "base";
    config_model fallback = {last, last};
    if (!v->targets.count)
        LIST_OF_ONE(l, v->targets, fallback);
    if (!v->precisions.count)
        LIST_OF_ONE(l, v->precisions, c->experiment.precision);
    for (size_t i = 0; i < v->targets.count; i++) {
        config_model *target = &v->targets.items[i];
        bool base = strcmp(target->name, "base") == 0;
        if (base)
            TRY(need_base_model(l, &v->targets, "the target 'base'"));
        if (base || config_find_stage(c, target->name) >= 0)
            target->source = target->name;
    }
    for (size_t i = 0; i < v->splits.count; i++) {
        config_dataset *d = &v->splits.items[i].dataset;
        if (v->limit && (!d->limit || d->limit > v->limit))
            d->limit = v->limit;
        TRY(finish_dataset(l, d, true));
    }
    TRY(finish_labels(l, &v->label_order, "label_order"));
    return arena_status(l->memory, l->err);
}

static drover_status check_command(config_loader *l, const config_command *command) {
    const config_strings *files = &command->files;
    for (size_t i = 0; i < files->count; i++)
        for (size_t j = 0; j < i; j++)
            if (strcmp(path_name(files->items[i]), path_name(files->items[j])) == 0)
                return REFUSE(l, &files->items[i], "two files would both be '%.100s' in the job's folder",
                              path_name(files->items[i]));
    return DROVER_OK;
}

static drover_status finish_sweep(config_loader *l, config_sweep *s) {
    static const config_workload only_command = CONFIG_WORKLOAD_COMMAND;
    if (s->command && !config_given(l->variant, &s->workloads))
        LIST_OF_ONE(l, s->workloads, only_command);
    bool commands = false, models = false;
    for (size_t i = 0; i < s->workloads.count; i++) {
        commands |= s->workloads.items[i] == CONFIG_WORKLOAD_COMMAND;
        models |= s->workloads.items[i] <= CONFIG_WORKLOAD_PERPLEXITY;
    }
    if (commands && !s->command)
        return REFUSE(l, &s->workloads, "the command workload needs the key 'command'");
    if (!commands)
        s->command = NULL; /* So that --set can choose other workloads. */
    if (models && !s->models.count) {
        TRY(need_base_model(l, &s->models, "a sweep without models"));
        LIST_OF_ONE(l, s->models, l->variant->experiment.base_model);
    }
    const config_seq2seq *q = &s->seq2seq;
    if ((!!q->source + !!q->target + !!q->source_vocab + !!q->target_vocab) % 4)
        return REFUSE(l, q, "seq2seq needs all of source, target, source_vocab and target_vocab, or none");
    if (!s->resnet18.images != !s->resnet18.labels)
        return REFUSE(l, &s->resnet18, "resnet18 needs both images and labels, or neither");
    if (!q->test_source != !q->test_target || (q->test_source && !q->source))
        return REFUSE(l, q, "test_source and test_target go together, and with source and target");
    const config_resnet18 *r = &s->resnet18;
    if (!r->test_images != !r->test_labels || (r->test_images && !r->images))
        return REFUSE(l, r, "test_images and test_labels go together, and with images and labels");
    TRY(finish_dataset(l, s->dataset, false));
    TRY(arena_status(l->memory, l->err));
    return s->command ? check_command(l, s->command) : DROVER_OK;
}

drover_status config_apply_rules(config_loader *l) {
    config *c = l->variant;
    if (!c->sweep && !c->stages.count && !c->validation)
        return error_input(l->err,
                           "%s: there is no work to do; add precision_sweep, progressive_stages or "
                           "mnli_validation (drover init writes a starter config)",
                           c->where);
    TRY(finish_experiment(l, &c->experiment));
    if (c->sweep)
        TRY(finish_sweep(l, (config_sweep *)c->sweep));
    for (size_t i = 0; i < c->stages.count; i++)
        TRY(finish_stage(l, i));
    return c->validation ? finish_validation(l, (config_validation *)c->validation) : DROVER_OK;
}
