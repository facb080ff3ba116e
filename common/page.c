#include "common/page.h"

#include <assert.h>
#include <string.h>

#include "assets/charts.js.h"
#include "assets/page.css.h"
#include "assets/page.js.h"

static const page_slot SHARED[] = {
    {"style", asset_page_css}, {"library", asset_page_js}, {"library", asset_charts_js}, {0}};

static void fill_slot(buffer *out, const char *name, size_t length, const page_slot *slots) {
    for (const page_slot *slot = slots; slot->name; slot++)
        if (strlen(slot->name) == length && memcmp(slot->name, name, length) == 0)
            buffer_append_text(out, slot->html);
}

void page_fill(buffer *out, const char *template, const page_slot *slots) {
    for (const char *open; (open = strstr(template, "{{"));) {
        const char *name = open + 2, *close = strstr(name, "}}");
        assert(close);
        buffer_append(out, template, (size_t)(open - template));
        fill_slot(out, name, (size_t)(close - name), SHARED);
        fill_slot(out, name, (size_t)(close - name), slots);
        template = close + 2;
    }
    buffer_append_text(out, template);
}

void page_append_json(buffer *out, const json_t *value) {
    buffer plain = {0};
    json_write(&plain, value, 0);
    for (const char *at = buffer_text(&plain); *at;) {
        size_t length = strcspn(at, "<");
        buffer_append(out, at, length);
        at += length;
        if (*at) {
            buffer_append_text(out, "\\u003c");
            at++;
        }
    }
    out->failed |= plain.failed;
    buffer_free(&plain);
}
