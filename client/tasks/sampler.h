/* Python's random.Random(seed).sample, draw for draw, so that few-shot prompts are lm-evaluation-harness's.
 */
#ifndef DROVER_CLIENT_TASKS_SAMPLER_H
#define DROVER_CLIENT_TASKS_SAMPLER_H

#include <stdint.h>

enum { SAMPLER_WORDS = 624, SAMPLER_MAX_DRAWS = 1001 };

/* The Mersenne Twister, MT19937. */
typedef struct {
    uint32_t state[SAMPLER_WORDS];
    uint32_t next;
} task_sampler;

void task_sampler_seed(task_sampler *sampler, uint64_t seed);
/* `count` distinct numbers below `population`. `count` is at most that, and at most SAMPLER_MAX_DRAWS. */
void task_sampler_draw(task_sampler *sampler, uint32_t population, uint32_t count, uint32_t *drawn);

#endif
