#include "client/prepare/base_name.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "client/hub/repo.h"
#include "client/prepare/usage.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"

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
        log_warning_once(text);
}

drover_status base_name_read(const drover_files *adapter, arena *memory, const char **name,
                             drover_error *err) {
    json_t *config;
    TRY(usage_read_object(adapter, DROVER_ADAPTER_CONFIG_FILE, &config, err));
    const char *base = json_get_text(config, "base_model_name_or_path", "");
    const char *revision = json_get_text(config, "revision", "");
    bool pinned = *revision && hub_repo_is_name(base) && !strchr(base, '@') && !file_is_folder(base);
    *name = *base ? arena_printf(memory, "%s%s%s", base, pinned ? "@" : "", pinned ? revision : "") : NULL;
    /* An adapter over a full stage names that stage's folder from its own. */
    const char *own = drover_files_find(adapter, DROVER_ADAPTER_CONFIG_FILE);
    if (own && text_starts_with(base, "../../")) {
        const char *beside = arena_printf(memory, "%.*s%s", (int)(path_name(own) - own), own, base);
        *name = beside && file_is_folder(beside) ? beside : *name;
    }
    json_decref(config);
    return arena_status(memory, err);
}

static bool starts_with_commit(const char *text) {
    return strspn(text, "0123456789abcdef") == HUB_COMMIT_DIGITS;
}

bool base_commit(const drover_files *model, char commit[BASE_COMMIT_BYTES]) {
    static const char FOLDER[] = "/snapshots/";
    const char *path = drover_files_find(model, "config.json");
    size_t tail = strlen(FOLDER) + HUB_COMMIT_DIGITS + strlen("/config.json");
    if (!path || strlen(path) < tail)
        return false;
    const char *folder = path + strlen(path) - tail;
    if (!text_starts_with(folder, FOLDER) || !starts_with_commit(folder + strlen(FOLDER)))
        return false;
    snprintf(commit, BASE_COMMIT_BYTES, "%.40s", folder + strlen(FOLDER));
    return true;
}

void base_revision_check(const drover_files *adapter, const drover_files *model) {
    char commit[BASE_COMMIT_BYTES];
    json_t *config;
    drover_error ignored; /* Loading the adapter reports it. */
    if (!base_commit(model, commit) ||
        usage_read_object(adapter, DROVER_ADAPTER_CONFIG_FILE, &config, &ignored) != DROVER_OK)
        return;
    const char *revision = json_get_text(config, "revision", "");
    if (starts_with_commit(revision) && strcmp(revision, commit) != 0 &&
        !base_name_differs(json_get_text(config, "base_model_name_or_path", NULL), drover_files_label(model)))
        log_warning("%s was trained on revision %.40s of its base, and %s is at %s",
                    drover_files_label(adapter), revision, drover_files_label(model), commit);
    json_decref(config);
}
