#include "engine/train/objectives/objective.h"

const objective *objective_for(drover_task task) {
    static const objective *const table[] = {
        [DROVER_TASK_CAUSAL_LM] = &objective_causal_lm,
        [DROVER_TASK_CLASSIFY] = &objective_classify,
        [DROVER_TASK_MULTI_LABEL] = &objective_multi_label,
        [DROVER_TASK_REGRESS] = &objective_regress,
    };
    return (size_t)task < ARRAY_COUNT(table) ? table[task] : NULL;
}
