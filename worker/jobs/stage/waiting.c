#include "worker/jobs/stage/waiting.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static drover_status open_file(stage_waiting *w, drover_error *err) {
    const char *folder;
    char path[PATH_MAX];
    TRY(job_folder(w->job, &folder, err));
    TRY(path_join(path, folder, "gradients", err));
    w->fd = open(path, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return w->fd < 0 ? error_errno(err, "cannot write %s", path) : DROVER_OK;
}

drover_status stage_waiting_put(stage_waiting *w, size_t micro_batch, const float *gradient,
                                drover_error *err) {
    for (size_t i = 0; i < STAGE_HELD_GRADIENTS; i++) {
        if (w->slots[i].after)
            continue;
        if (!w->slots[i].values && !(w->slots[i].values = arena_alloc(job_memory(w->job), w->bytes)))
            return error_memory(err);
        memcpy(w->slots[i].values, gradient, w->bytes);
        w->slots[i].after = micro_batch + 1;
        return DROVER_OK;
    }
    if (w->fd < 0)
        TRY(open_file(w, err));
    if (lseek(w->fd, (off_t)(micro_batch * w->bytes), SEEK_SET) < 0 ||
        !fd_write_all(w->fd, gradient, w->bytes))
        return error_errno(err, "cannot write a waiting gradient");
    return DROVER_OK;
}

drover_status stage_waiting_take(stage_waiting *w, size_t micro_batch, float *scratch, const float **gradient,
                                 drover_error *err) {
    for (size_t i = 0; i < STAGE_HELD_GRADIENTS; i++) {
        if (w->slots[i].after == micro_batch + 1) {
            w->slots[i].after = 0;
            *gradient = w->slots[i].values;
            return DROVER_OK;
        }
    }
    *gradient = scratch;
    if (fd_pread_all(w->fd, scratch, w->bytes, micro_batch * w->bytes) != (ssize_t)w->bytes)
        return error_errno(err, "cannot read a waiting gradient");
    return DROVER_OK;
}

void stage_waiting_close(stage_waiting *w) {
    if (w->fd >= 0)
        close(w->fd);
    w->fd = -1;
}
