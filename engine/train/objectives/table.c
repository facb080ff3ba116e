#include "engine/train/objectives/objective.h"

uint32_t objective_one_target(const drover_example *example) {
    (void)example;
    return 1;
}

drover_status objective_check_target_row(const drover_model *model, objective_targets targets,
                                         const drover_example *row, drover_error *err) {
    (void)model;
    if (row->label < 0 || (size_t)row->label >= targets.rows)
        return error_input(err, "its label is %d, and the trainer has %zu rows of targets", row->label,
                           targets.rows);
    return DROVER_OK;
}

const objective *objective_for(drover_task task) {
    static const objective *const table[] = {
        [DROVER_TASK_CAUSAL_LM] = &objective_causal_lm,
        [DROVER_TASK_CLASSIFY] = &objective_classify,
        [DROVER_TASK_MULTI_LABEL] = &objective_multi_label,
        [DROVER_TASK_REGRESS] = &objective_regress,
        [DROVER_TASK_DPO] = &objective_dpo,
    };
    return (size_t)task < ARRAY_COUNT(table) ? table[task] : NULL;
}
