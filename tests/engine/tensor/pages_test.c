#include "engine/tensor/pages.h"
#include "tests/support/test.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

TEST(a_freed_piece_leaves_memory_while_its_neighbours_stay_whole) {
    enum { SIZE = 300001 };
    char *pieces[3];
    for (size_t i = 0; i < 3; i++)
        pieces[i] = memset(pages_alloc(SIZE), 7, SIZE);
    char *middle = pieces[1] + SIZE / 2;
    middle -= (uintptr_t)middle % (uintptr_t)getpagesize();
    pages_free(pieces[1]);
    unsigned char resident = 1;
    ck_assert_int_eq(mincore(middle, 1, &resident), 0);
    ck_assert(!(resident & 1) && pieces[0][SIZE - 1] == 7 && pieces[2][0] == 7);
    pages_free(pieces[0]);
    pages_free(pieces[2]);
}
