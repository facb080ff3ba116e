#include "proto/needs.h"

#include <string.h>

static bool has_label(const Drover__WorkerInfo *worker, const Drover__Label *label) {
    for (size_t i = 0; i < worker->n_labels; i++)
        if (strcmp(worker->labels[i]->key, label->key) == 0)
            return strcmp(worker->labels[i]->value, label->value) == 0;
    return false;
}

bool needs_labels_met(Drover__Label *const *labels, size_t count, const Drover__WorkerInfo *worker) {
    for (size_t i = 0; i < count; i++)
        if (!has_label(worker, labels[i]))
            return false;
    return true;
}
