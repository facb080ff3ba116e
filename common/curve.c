#include "common/curve.h"

#include <math.h>

static void merge_neighbours(curve *c) {
    c->count /= 2;
    c->merges++;
    for (size_t i = 0; i < c->count; i++) {
        struct curve_point first = c->points[2 * i], second = c->points[2 * i + 1];
        c->points[i] =
            (struct curve_point){second.x, first.y_sum + second.y_sum, first.values + second.values};
    }
}

void curve_add(curve *c, double x, double y) {
    if (!isfinite(x) || !isfinite(y))
        return;
    if (c->count == 0 || c->points[c->count - 1].values >> c->merges) {
        if (c->count == CURVE_MAX_POINTS)
            merge_neighbours(c);
        c->points[c->count++] = (struct curve_point){0};
    }
    struct curve_point *last = &c->points[c->count - 1];
    *last = (struct curve_point){x, last->y_sum + y, last->values + 1};
}

void curve_rewind(curve *c, double x) {
    while (c->count > 0 && c->points[c->count - 1].x >= x)
        c->count--;
}

json_t *curve_json(const curve *c) {
    json_t *points = json_array();
    for (const struct curve_point *point = c->points; point < c->points + c->count; point++) {
        json_t *y = json_from_float((float)(point->y_sum / (double)point->values));
        if (json_array_append_new(points, json_pack("[fo]", point->x, y)) != 0) {
            json_decref(points);
            return NULL;
        }
    }
    return json_pack("{sI so}", "values_a_point", (json_int_t)1 << c->merges, "points", points);
}
