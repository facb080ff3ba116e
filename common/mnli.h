/* MNLI's labels. A label's number, in data, heads and results alike, is its place here. */
#ifndef DROVER_COMMON_MNLI_H
#define DROVER_COMMON_MNLI_H

enum { MNLI_LABELS = 3 };

extern const char *const mnli_label_names[MNLI_LABELS];

#endif
