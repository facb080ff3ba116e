/* Time. Only clock_unix_ms may jump. */
#ifndef DROVER_COMMON_CLOCK_H
#define DROVER_COMMON_CLOCK_H

#include <stdint.h>

/* From an arbitrary start that is the same for every process on a machine. */
int64_t clock_now_ms(void);
double clock_now_s(void);

int64_t clock_unix_ms(void);

/* Returns early if a signal arrives. */
void clock_sleep_ms(int64_t duration_ms);

#endif
