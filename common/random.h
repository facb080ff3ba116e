/* Random numbers as a function of a key and a counter (SplitMix64), so that any draw can be made anywhere,
 * in any order. Stored results depend on these exact values. */
#ifndef DROVER_COMMON_RANDOM_H
#define DROVER_COMMON_RANDOM_H

#include <stddef.h>
#include <stdint.h>

/* Draw number `counter` of `key`. A draw is itself a good key: random_at(random_at(seed, stage), step). */
static inline uint64_t random_at(uint64_t key, uint64_t counter) {
    uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15ULL;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
    return bits ^ (bits >> 31);
}

/* A draw as a number in [0, 1). */
static inline double random_unit(uint64_t bits) {
    return (double)(bits >> 11) * 0x1p-53;
}

/* The draws of one key in turn. Start from {.key = ...}. */
typedef struct {
    uint64_t key, counter;
} random_stream;

static inline uint64_t random_next(random_stream *stream) {
    return random_at(stream->key, stream->counter++);
}

/* Uniform in [0, bound), for a bound above 0. */
uint64_t random_below(random_stream *stream, uint64_t bound);
void random_shuffle(random_stream *stream, uint32_t *items, size_t count);

/* From the operating system, for secrets and unique names. */
void random_secret(void *data, size_t size);

#endif
