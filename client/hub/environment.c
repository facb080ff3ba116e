#include "client/hub/environment.h"

#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "common/file.h"

enum { NAME_BYTES = 256 };

const char *hub_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool hub_is_switched_on(const char *name) {
    const char *value = hub_variable(name);
    return value && (strcmp(value, "1") == 0 || strcasecmp(value, "on") == 0 ||
                     strcasecmp(value, "yes") == 0 || strcasecmp(value, "true") == 0);
}

/* Each of the two gives what the start of `text` stands for, and its length as written; or NULL. */
static const char *home_folder(const char *text, size_t *length) {
    char name[NAME_BYTES];
    *length = strcspn(text, "/");
    if (*length == 1 && hub_variable("HOME"))
        return hub_variable("HOME");
    snprintf(name, sizeof name, "%.*s", (int)*length - 1, text + 1);
    const struct passwd *user = *length == 1 ? getpwuid(getuid()) : getpwnam(name);
    return user ? user->pw_dir : NULL;
}

static const char *variable_value(const char *text, size_t *length) {
    char name[NAME_BYTES];
    size_t braces = text[1] == '{';
    size_t own = strspn(text + 1 + braces, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    snprintf(name, sizeof name, "%.*s", (int)own, text + 1 + braces);
    *length = 1 + own + 2 * braces;
    return braces && text[2 + own] != '}' ? NULL : getenv(name);
}

drover_status hub_expand_path(char path[PATH_MAX], const char *text, drover_error *err) {
    buffer out = {0};
    size_t length = 0;
    for (const char *at = text; *at; at += length) {
        const char *value = *at == '$'                 ? variable_value(at, &length)
                            : *at == '~' && at == text ? home_folder(at, &length)
                                                       : NULL;
        length = value ? length : 1;
        buffer_append(&out, value ? value : at, value ? strlen(value) : 1);
    }
    drover_status status = out.failed ? error_memory(err) : path_format(path, err, "%s", buffer_text(&out));
    buffer_free(&out);
    return status;
}

drover_status hub_find_folders(char home[PATH_MAX], char cache[PATH_MAX], drover_error *err) {
    char usual[PATH_MAX];
    const char *caches = hub_variable("XDG_CACHE_HOME"), *given = hub_variable("HF_HOME");
    TRY(path_join(usual, caches ? caches : "~/.cache", "huggingface", err));
    TRY(hub_expand_path(home, given ? given : usual, err));
    if ((given = hub_variable("HF_HUB_CACHE")) || (given = hub_variable("HUGGINGFACE_HUB_CACHE")))
        TRY(hub_expand_path(cache, given, err));
    else
        TRY(path_join(cache, home, "hub", err));
    if (cache[0] == '~' && cache[1] == '/')
        return error_input(err, "there is no home folder for the hub's cache; set HF_HOME");
    return DROVER_OK;
}
