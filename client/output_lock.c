#include "client/output_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

/* Each use is one byte of the file. A length of 0 means all. */
static bool lock_bytes(int fd, int command, off_t start, off_t length) {
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
    return fcntl(fd, command, &range) == 0;
}

drover_status output_lock_take(output_lock *lock, const char *folder, output_use use, drover_error *err) {
    TRY(file_make_folders(folder, err));
    TRY(path_join(lock->path, folder, ".drover-lock", err));
    for (;; close(lock->fd)) {
        if ((lock->fd = open(lock->path, O_RDWR | O_CREAT | O_CLOEXEC, 0666)) < 0)
            return error_errno(err, "cannot write in %s", folder);
        if (!lock_bytes(lock->fd, use == OUTPUT_AWAITED ? F_OFD_SETLK : F_OFD_SETLKW, use, 1)) {
            int cause = errno;
            if (cause != EAGAIN && cause != EACCES && cause != EINTR)
                return DROVER_OK;
            close(lock->fd);
            if (cause == EINTR)
                return error_set(err, DROVER_ERROR_INTERRUPTED, "interrupted while waiting for %s", folder);
            return error_input(err,
                               "another drover is waiting to write its run to %s; choose another folder with "
                               "--set experiment.output_dir=DIR",
                               folder);
        }
        /* Its last holder may have removed the file since it was opened. */
        struct stat opened, named;
        if (fstat(lock->fd, &opened) != 0 || (stat(lock->path, &named) == 0 && named.st_ino == opened.st_ino))
            return DROVER_OK;
    }
}

void output_lock_release(output_lock *lock) {
    if (lock_bytes(lock->fd, F_OFD_SETLK, 0, 0) || (errno != EAGAIN && errno != EACCES))
        unlink(lock->path);
    close(lock->fd);
}
