#include "client/tasks/sampler.h"

#include <assert.h>
#include <stdbool.h>

enum { N = SAMPLER_WORDS, MIDDLE = 397, SMALL_SET = 21, LARGEST_SET = SMALL_SET + 4096 };

static uint32_t fold(uint32_t word) {
    return word ^ word >> 30;
}

/* The place after `i` while seeding, which skips word 0 and copies the last word there. */
static uint32_t step(uint32_t *state, uint32_t i) {
    if (i + 1 < N)
        return i + 1;
    state[0] = state[N - 1];
    return 1;
}

/* Python's key is the seed's 32-bit words, the lowest first. */
void task_sampler_seed(task_sampler *sampler, uint64_t seed) {
    uint32_t *s = sampler->state, key[] = {(uint32_t)seed, (uint32_t)(seed >> 32)}, words = key[1] ? 2 : 1;
    s[0] = 19650218;
    for (uint32_t i = 1; i < N; i++)
        s[i] = 1812433253U * fold(s[i - 1]) + i;
    uint32_t i = 1;
    for (uint32_t k = 0; k < N; k++, i = step(s, i))
        s[i] = (s[i] ^ fold(s[i - 1]) * 1664525U) + key[k % words] + k % words;
    for (uint32_t k = 1; k < N; k++, i = step(s, i))
        s[i] = (s[i] ^ fold(s[i - 1]) * 1566083941U) - i;
    s[0] = 0x80000000U;
    sampler->next = 0;
}

/* Each word is twisted as it is needed, which gives the same words as twisting all 624 at once. */
static uint32_t next_word(task_sampler *sampler) {
    uint32_t *s = sampler->state, i = sampler->next;
    sampler->next = (i + 1) % N;
    uint32_t joined = (s[i] & 0x80000000U) | (s[sampler->next] & 0x7fffffffU);
    uint32_t y = s[i] = s[(i + MIDDLE) % N] ^ joined >> 1 ^ (joined & 1 ? 0x9908b0dfU : 0);
    y ^= y >> 11;
    y ^= y << 7 & 0x9d2c5680U;
    y ^= y << 15 & 0xefc60000U;
    return y ^ y >> 18;
}

/* Takes as many high bits as `bound` itself has, until they are below it. */
static uint32_t below(task_sampler *sampler, uint32_t bound) {
    uint32_t value;
    do
        value = next_word(sampler) >> __builtin_clz(bound);
    while (value >= bound);
    return value;
}

/* Python shuffles a copy of a population that is no larger than a set of the draws would be. Otherwise it
 * draws again after a repeat. */
void task_sampler_draw(task_sampler *sampler, uint32_t population, uint32_t count, uint32_t *drawn) {
    assert(count <= population && count <= SAMPLER_MAX_DRAWS);
    uint32_t slots = count > 5 ? 4 : 0;
    while (slots && slots < 3 * count)
        slots *= 4;
    if (population <= SMALL_SET + slots) {
        uint32_t left[LARGEST_SET];
        for (uint32_t i = 0; i < population; i++)
            left[i] = i;
        for (uint32_t i = 0; i < count; i++) {
            uint32_t at = below(sampler, population - i);
            drawn[i] = left[at];
            left[at] = left[population - i - 1];
        }
        return;
    }
    for (uint32_t i = 0; i < count;) {
        drawn[i] = below(sampler, population);
        bool repeat = false;
        for (uint32_t j = 0; j < i; j++)
            repeat |= drawn[j] == drawn[i];
        i += !repeat;
    }
}
