#include "client/config/sections/task_keys.h"

#include <strings.h>

#include "client/config/sections/section.h"
#include "common/log.h"

static bool are_two_nli_classes(const config_strings *names) {
    for (size_t i = 0; names->count == 2 && i < 2; i++)
        if (strcasecmp(names->items[i], "entailment") == 0 &&
            strcasecmp(names->items[!i], "not_entailment") == 0)
            return true;
    return false;
}

static drover_status finish_mnli(config_loader *l, config_dataset *d) {
    if (d->prompt || d->completion || d->text || d->text_pair || d->messages || d->system || d->chat ||
        d->exact_match)
        return error_input(l->err,
                           "%s: an mnli stage's dataset takes no prompt, completion, text, chat or "
                           "exact_match; to change the prompt, give the stage a template",
                           d->where);
    if (are_two_nli_classes(&d->label_names) ||
        config_finish_labels(l, &d->label_names, "label_names") == DROVER_OK)
        return DROVER_OK;
    return error_input(l->err, "%s; or entailment and not_entailment", l->err->message);
}

static drover_status finish_classifier(config_loader *l, config_dataset *d, config_task task) {
    const struct {
        const char *key;
        const void *field;
        bool given;
    } others[] = {{"prompt", &d->prompt, d->prompt},
                  {"completion", &d->completion, d->completion},
                  {"messages", &d->messages, d->messages},
                  {"system", &d->system, d->system},
                  {"chat", &d->chat, d->chat},
                  {"tools", &d->tools, d->tools},
                  {"parse_arguments", &d->parse_arguments, d->parse_arguments},
                  {"chat_template_kwargs", &d->chat_template_kwargs, d->chat_template_kwargs},
                  {"stop_token", &d->stop_token, d->stop_token},
                  {"answer_pattern", &d->answer_pattern, d->answer_pattern},
                  {"exact_match", &d->exact_match, d->exact_match},
                  {"premise", &d->premise, d->premise},
                  {"hypothesis", &d->hypothesis, d->hypothesis},
                  {"label_names", &d->label_names, task == CONFIG_TASK_REGRESS && d->label_names.count}};
    for (size_t i = 0; i < ARRAY_COUNT(others); i++)
        if (others[i].given)
            return REFUSE(l, others[i].field,
                          "%s is not for task: %s, whose rows are given by text, text_pair and label",
                          others[i].key, config_task_name(task));
    if (d->text_pair && !d->text)
        return REFUSE(l, &d->text_pair, "text_pair needs text, the first of the pair");
    return DROVER_OK;
}

drover_status config_finish_task_keys(config_loader *l, config_dataset *d, config_task task) {
    if (task == CONFIG_TASK_MNLI)
        return finish_mnli(l, d);
    if (task != CONFIG_TASK_CAUSAL_LM)
        return finish_classifier(l, d, task);
    if (d->text_pair)
        return REFUSE(l, &d->text_pair, "text_pair is for task: classify or regress");
    if (d->label || d->label_names.count)
        log_warning(
            "%s: label and label_names have no effect here; to train a classifier, set task: classify",
            d->where);
    return DROVER_OK;
}
