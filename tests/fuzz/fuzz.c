#include "tests/fuzz/fuzz.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/file.h"

static char folder[PATH_MAX];

static void remove_folder(void) {
    (void)file_remove_tree(folder, &(drover_error){0});
}

char *fuzz_file(const char *name, const void *data, size_t size) {
    static char path[PATH_MAX];
    drover_error err;
    if (!folder[0] &&
        (file_make_temporary_folder(NULL, folder, &err) != DROVER_OK || atexit(remove_folder) != 0))
        abort();
    if (path_join(path, folder, name, &err) != DROVER_OK)
        abort();
    /* Not file_write, which waits for the disk; nor O_TRUNC, after which some file systems do too. */
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0 || !fd_write_all(fd, data, size) || ftruncate(fd, (off_t)size) != 0 || close(fd) != 0)
        abort();
    return path;
}
