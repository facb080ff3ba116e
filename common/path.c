#include "common/file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

drover_status path_format(char path[PATH_MAX], drover_error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(path, PATH_MAX, format, args);
    va_end(args);
    if (length < 0 || length >= PATH_MAX)
        return error_input(err, "%.200s...: the path is longer than %d bytes", path, PATH_MAX - 1);
    return DROVER_OK;
}

drover_status path_join(char path[PATH_MAX], const char *folder, const char *name, drover_error *err) {
    if (!folder || !folder[0] || name[0] == '/')
        return path_format(path, err, "%s", name);
    return path_format(path, err, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", name);
}

const char *path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

drover_status path_parent(char parent[PATH_MAX], const char *path, drover_error *err) {
    const char *slash = strrchr(path, '/');
    if (!slash)
        return path_format(parent, err, ".");
    return path_format(parent, err, "%.*s", slash == path ? 1 : (int)(slash - path), path);
}

bool path_stays_inside(const char *path) {
    for (const char *c = path; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            return false;
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false;
        part += length;
        if (!*part)
            return true;
    }
}

drover_status path_in_cache(char path[PATH_MAX], const char *name, drover_error *err) {
    const char *base = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (base && base[0] == '/')
        return path_format(path, err, "%s/drover/%s", base, name);
    if (home && home[0])
        return path_format(path, err, "%s/.cache/drover/%s", home, name);
    return error_input(err, "HOME is not set");
}
