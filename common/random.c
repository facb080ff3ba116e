#include "common/random.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/random.h>

uint64_t random_below(random_stream *stream, uint64_t bound) {
    /* The lowest 2^64 mod bound draws would favour small results. */
    uint64_t bits, unfair = -bound % bound;
    do
        bits = random_next(stream);
    while (bits < unfair);
    return bits % bound;
}

void random_shuffle(random_stream *stream, uint32_t *items, size_t count) {
    for (size_t left = count; left > 1; left--) {
        size_t pick = random_below(stream, left);
        uint32_t item = items[pick];
        items[pick] = items[left - 1];
        items[left - 1] = item;
    }
}

void random_secret(void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t count = getrandom((char *)data + done, size - done, 0);
        /* Every kernel since 3.17 has the call, and no secret is better than a weak one. */
        if (count < 0 && errno != EINTR)
            abort();
        if (count > 0)
            done += (size_t)count;
    }
}
