#include "common/mnli.h"

const char *const mnli_label_names[MNLI_LABELS] = {"entailment", "neutral", "contradiction"};
