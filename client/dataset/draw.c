#include "client/dataset/draw.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/random.h"

#define HOLDOUT_DOMAIN 0x686f6c646f7574ULL
#define SAMPLE_DOMAIN 0x73616d706c65ULL

typedef struct {
    uint32_t index, number;
    uint32_t stratum; /* 0, or 1 + its class. */
    uint64_t key;
    double turn; /* Rows are drawn from the lowest turn up. */
} drawn_row;

static uint32_t find_stratum(dataset_draw *draw, const char *label, size_t length) {
    uint32_t number = text_table_add(&draw->classes, label, length);
    draw->failed |= number == TABLE_NONE;
    return number + 1;
}

/* A row with several classes has no one stratum. The first row with a class gets its own, so that training
 * has every class. */
static uint32_t find_list_stratum(dataset_draw *draw, const char *list) {
    size_t known = text_table_count(&draw->classes), length;
    for (; *(list += strspn(list, "[], \"'")); list += length) {
        length = strcspn(list, "],\"'");
        find_stratum(draw, list, length);
    }
    return text_table_count(&draw->classes) > known ? (uint32_t)known + 1 : 0;
}

drover_status dataset_draw_add(dataset_draw *draw, size_t number, const data_value *label,
                               drover_error *err) {
    drawn_row row = {.index = (uint32_t)BUFFER_COUNT(&draw->rows, drawn_row), .number = (uint32_t)number};
    if (label) {
        buffer_resize(&draw->label, 0);
        data_append(&draw->label, label);
        const char *text = buffer_text(&draw->label);
        row.stratum =
            *text == '[' ? find_list_stratum(draw, text) : find_stratum(draw, text, draw->label.size);
    }
    buffer_append(&draw->rows, &row, sizeof row);
    return draw->rows.failed || draw->label.failed || draw->failed ? error_memory(err) : DROVER_OK;
}

static int by_stratum(const void *left, const void *right) {
    const drawn_row *a = left, *b = right;
    return a->stratum != b->stratum ? (a->stratum > b->stratum ? 1 : -1)
                                    : (a->key > b->key) - (a->key < b->key);
}

static int by_turn(const void *left, const void *right) {
    const drawn_row *a = left, *b = right;
    return a->turn != b->turn ? (a->turn > b->turn ? 1 : -1) : (a->key > b->key) - (a->key < b->key);
}

/* Orders the rows so that any prefix has each stratum in proportion: row k of n has the turn (k + 1/2) / n.
 * One row of each has the turn `reserved` instead. Returns the number of strata. */
static size_t order_rows(drawn_row *rows, size_t count, uint64_t key, double reserved) {
    size_t strata = 0;
    for (size_t i = 0; i < count; i++)
        rows[i].key = random_at(key, rows[i].number);
    qsort(rows, count, sizeof *rows, by_stratum);
    for (size_t start = 0, end; start < count; start = end, strata++) {
        for (end = start; end < count && rows[end].stratum == rows[start].stratum;)
            end++;
        for (size_t i = start; i < end; i++)
            rows[i].turn = ((double)(i - start) + 0.5) / (double)(end - start);
        rows[reserved > 0 ? end - 1 : start].turn = reserved;
    }
    qsort(rows, count, sizeof *rows, by_turn);
    return strata;
}

drover_status dataset_draw_choose(dataset_draw *draw, const config_dataset *d, drover_error *err) {
    drawn_row *rows = BUFFER_ITEMS(&draw->rows, drawn_row);
    size_t count = BUFFER_COUNT(&draw->rows, drawn_row), held = 0;
    char *taken = buffer_push(&draw->taken, count);
    if (!taken)
        return error_memory(err);
    if (d->holdout > 0) {
        size_t spare = count - order_rows(rows, count, random_at(d->draw_seed, HOLDOUT_DOMAIN), 1);
        held = (size_t)(d->holdout < 1 ? fmax(1, round(d->holdout * (double)count)) : d->holdout);
        if (held > spare)
            return error_input(
                err, "holdout asks for %zu of the %zu rows of %s, and only %zu can be spared%s", held, count,
                d->path, spare, count - spare > 1 ? ", as each class keeps one to train on" : "");
    }
    draw->held_out = held;
    draw->left = count - held;
    size_t first = d->takes_held_out ? 0 : held, end = d->takes_held_out ? held : count;
    if (!d->takes_held_out && d->sample && d->sample < draw->left) {
        size_t strata = order_rows(rows + held, draw->left, random_at(d->draw_seed, SAMPLE_DOMAIN), 0);
        if (held && strata > d->sample)
            return error_input(
                err, "sample is %u, and it takes %zu rows of %s to train on every class that is held out",
                (unsigned)d->sample, strata, d->path);
        end = held + d->sample;
    }
    for (size_t i = first; i < end; i++)
        taken[rows[i].index] = true;
    return DROVER_OK;
}

void dataset_draw_free(dataset_draw *draw) {
    buffer_free(&draw->rows);
    buffer_free(&draw->label);
    buffer_free(&draw->taken);
    text_table_free(&draw->classes);
}
