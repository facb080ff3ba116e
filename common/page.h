/* Self-contained HTML pages, from templates whose slots are written {{name}}.
 *
 * Every template may use {{style}} and {{library}}: the style sheet and the scripts in common/assets, which
 * put data into a page only as text. What fills a slot is not searched for further slots. */
#ifndef DROVER_COMMON_PAGE_H
#define DROVER_COMMON_PAGE_H

#include "common/json.h"

typedef struct {
    const char *name; /* NULL ends the list. A name that is listed again adds to its slot. */
    const char *html; /* Inserted as it is. */
} page_slot;

void page_fill(buffer *out, const char *template, const page_slot *slots);

/* JSON that cannot end the script element that holds it. */
void page_append_json(buffer *out, const json_t *value);

#endif
