#include "client/prepare/base_name.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/hub/repo.h"
#include "common/file.h"
#include "common/log.h"

/* The NAME of ORG/NAME@REVISION, of the hub cache's models--ORG--NAME/snapshots/COMMIT, or of a folder. */
static const char *short_name(const char *name, char text[PATH_MAX]) {
    snprintf(text, PATH_MAX, "%s", name);
    char *cached = strstr(text, "models--"), *snapshots = cached ? strstr(cached, "/snapshots/") : NULL;
    if (snapshots) {
        *snapshots = '\0';
        for (char *dashes; (dashes = strstr(cached, "--"));)
            cached = dashes + 2;
        return cached;
    }
    size_t end = hub_repo_is_name(text) ? strcspn(text, "@") : strlen(text);
    while (end > 1 && text[end - 1] == '/')
        end--;
    text[end] = '\0';
    const char *last = path_name(text);
    return last[strspn(last, ".")] == '\0' && realpath(name, text) ? path_name(text) : last;
}

bool base_name_differs(const char *a, const char *b) {
    char first[PATH_MAX], second[PATH_MAX];
    if (!a || !b || (realpath(a, first) && realpath(b, second) && strcmp(first, second) == 0))
        return false;
    return strcasecmp(short_name(a, first), short_name(b, second)) != 0;
}

bool base_name_warning(const drover_adapter *adapter, const char *name, const char *model,
                       char text[BASE_NAME_WARNING_BYTES]) {
    const char *base = drover_adapter_base_name(adapter);
    if (!base_name_differs(base, model))
        return false;
    snprintf(text, BASE_NAME_WARNING_BYTES,
             "%.120s was made for %.120s, not %.120s; unless those are one model, its results will mislead",
             name, base, model);
    return true;
}

void base_name_check(const drover_adapter *adapter, const char *name, const char *model) {
    char text[BASE_NAME_WARNING_BYTES];
    if (base_name_warning(adapter, name, model, text))
        log_warning("%s", text);
}
