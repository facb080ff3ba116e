#include "engine/eval/draft.h"

enum { LEAST_MATCH = 2, LONGEST_MATCH = 8 };

size_t draft_tokens(int32_t *text, size_t length, size_t most) {
    /* The latest of the longest matches ends before text[follower]. */
    size_t best = 0, follower = 0;
    for (size_t end = length - 1; most > 0 && end > 0 && best < LONGEST_MATCH; end--) {
        size_t match = 0;
        while (match < LONGEST_MATCH && match < end && text[end - 1 - match] == text[length - 1 - match])
            match++;
        if (match > best) {
            best = match;
            follower = end;
        }
    }
    size_t count = 0;
    for (; count < most && count + LEAST_MATCH <= best; count++)
        text[length + count] = text[follower + count]; /* may be a guess itself, where the text repeats */
    return count;
}
