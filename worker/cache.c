#include "worker/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "common/clock.h"

/* Smaller blobs are hashed at every use. */
#define LARGE_BYTES ((uint64_t)1 << 20)
#define MAX_CHECKED 256
/* Other workers add to a shared folder, so its size is measured again this often. */
#define RESCAN_MS 10000
/* Left free for a job's outputs. */
#define DISK_RESERVE_BYTES ((uint64_t)64 << 20)

typedef struct {
    hash256 hash;
    ino_t inode;
    struct timespec modified;
} checked_blob;

struct cache {
    blob_store store;
    char models[PATH_MAX]; /* a link for each affinity, to the blob of its weights */
    int pin_fd, evict_fd;  /* the same file twice, so that our own pins stop us too */
    uint64_t limit_bytes, used_bytes;
    int64_t scanned_ms;
    checked_blob checked[MAX_CHECKED];
    size_t checked_total;
};

typedef struct {
    hash256 hash;
    uint64_t bytes;
    int64_t used_ns;
} dated_entry;

static int64_t nanoseconds(struct timespec time) {
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

static int oldest_first(const void *a, const void *b) {
    int64_t left = ((const dated_entry *)a)->used_ns, right = ((const dated_entry *)b)->used_ns;
    return (left > right) - (left < right);
}

static dated_entry *sort_by_age(buffer *entries, size_t *count) {
    *count = BUFFER_COUNT(entries, dated_entry);
    if (*count > 1)
        qsort(entries->data, *count, sizeof(dated_entry), oldest_first);
    return BUFFER_ITEMS(entries, dated_entry);
}

/* A NULL hash means every byte. */
static bool set_lock(int fd, int command, short type, const hash256 *hash) {
    uint64_t offset = 0;
    if (hash)
        memcpy(&offset, hash->bytes, sizeof offset);
    struct flock lock = {
        .l_type = type, .l_whence = SEEK_SET, .l_start = (off_t)(offset >> 2), .l_len = hash != NULL};
    return fcntl(fd, command, &lock) == 0;
}

/* Above the bytes for hashes, the file of pins has one for each millisecond. */
static struct flock time_lock(short type, int64_t unix_ms, off_t length) {
    off_t start = ((off_t)1 << 62) + (unix_ms > 0 ? unix_ms : 0);
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = start, .l_len = length};
}

static bool may_be_an_output(const cache *self, const hash256 *hash) {
    char path[PATH_MAX];
    struct stat info;
    if (stat(blob_store_path(&self->store, hash, path), &info) != 0)
        return false;
    struct flock lock = time_lock(F_WRLCK, nanoseconds(info.st_mtim) / 1000000, 1);
    return fcntl(self->evict_fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

static bool evict(cache *self, const hash256 *hash) {
    if (!set_lock(self->evict_fd, F_OFD_SETLK, F_WRLCK, hash))
        return false;
    drover_error ignored;
    bool removed = blob_store_remove(&self->store, hash, &ignored) == DROVER_OK;
    set_lock(self->evict_fd, F_OFD_SETLK, F_UNLCK, hash);
    return removed;
}

/* Lists the entries with their times of last use, and measures the cache. */
static void scan(cache *self, buffer *dated) {
    buffer listed = {0};
    drover_error ignored;
    blob_store_list(&self->store, &listed, &ignored);
    self->used_bytes = 0;
    self->scanned_ms = clock_now_ms();
    for (size_t i = 0; i < BUFFER_COUNT(&listed, blob_store_entry); i++) {
        const blob_store_entry *entry = &BUFFER_ITEMS(&listed, blob_store_entry)[i];
        dated_entry item = {entry->hash, entry->stored_bytes, entry->modified_unix_ms * 1000000};
        char path[PATH_MAX];
        struct stat info;
        if (!entry->partial && stat(blob_store_path(&self->store, &entry->hash, path), &info) == 0 &&
            nanoseconds(info.st_atim) > item.used_ns)
            item.used_ns = nanoseconds(info.st_atim);
        buffer_append(dated, &item, sizeof item);
        self->used_bytes += item.bytes;
    }
    buffer_free(&listed);
}

/* The limit, or less where the disk cannot hold that much. */
static uint64_t capacity(const cache *self) {
    struct statvfs disk;
    if (statvfs(self->store.folder, &disk) != 0)
        return self->limit_bytes;
    uint64_t room = self->used_bytes + (uint64_t)disk.f_bavail * disk.f_frsize;
    room -= room / 4 < DISK_RESERVE_BYTES ? room / 4 : DISK_RESERVE_BYTES;
    return room < self->limit_bytes ? room : self->limit_bytes;
}

bool cache_make_room(cache *self, uint64_t bytes) {
    uint64_t most = capacity(self);
    if (self->used_bytes + bytes > most || clock_now_ms() - self->scanned_ms >= RESCAN_MS) {
        buffer dated = {0};
        scan(self, &dated);
        most = capacity(self);
        size_t count;
        const dated_entry *entries = sort_by_age(&dated, &count);
        for (size_t i = 0; i < count && self->used_bytes + bytes > most; i++)
            if (!may_be_an_output(self, &entries[i].hash) && evict(self, &entries[i].hash))
                self->used_bytes -= entries[i].bytes;
        buffer_free(&dated);
    }
    self->used_bytes += bytes;
    return self->used_bytes <= most;
}

static drover_status open_folder(cache *self, const char *folder, drover_error *err) {
    char path[PATH_MAX];
    TRY(path_join(path, folder, "blobs", err));
    bool fresh = !file_exists(path);
    TRY(blob_store_open(&self->store, path, err));
    if (fresh && chmod(path, 0700) != 0)
        return error_errno(err, "cannot make %s private", path);
    TRY(path_join(self->models, folder, "models", err));
    TRY(file_make_folders(self->models, err));
    TRY(path_join(path, folder, "pins", err));
    self->pin_fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    self->evict_fd = open(path, O_RDWR | O_CLOEXEC);
    return self->pin_fd >= 0 && self->evict_fd >= 0 ? DROVER_OK : error_errno(err, "cannot open %s", path);
}

drover_status cache_open(const char *folder, uint64_t limit_bytes, cache **opened, drover_error *err) {
    cache *self = *opened = calloc(1, sizeof *self);
    if (!self)
        return error_memory(err);
    self->pin_fd = self->evict_fd = -1;
    self->limit_bytes = limit_bytes;
    self->scanned_ms = clock_now_ms() - RESCAN_MS;
    if (open_folder(self, folder, err) != DROVER_OK) {
        cache_close(self);
        *opened = NULL;
        return error_wrap(err, "the cache");
    }
    cache_make_room(self, 0);
    return DROVER_OK;
}

void cache_close(cache *self) {
    if (!self)
        return;
    if (self->pin_fd >= 0)
        close(self->pin_fd);
    if (self->evict_fd >= 0)
        close(self->evict_fd);
    free(self);
}

const blob_store *cache_store(const cache *self) {
    return &self->store;
}

void cache_pin(cache *self, const Drover__Blob *blob) {
    hash256 hash = codec_blob_hash(blob);
    set_lock(self->pin_fd, F_OFD_SETLKW, F_RDLCK, &hash);
}

void cache_pin_outputs(cache *self) {
    /* The clock that files are stamped by. */
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    struct flock lock = time_lock(F_RDLCK, nanoseconds(now) / 1000000, 0);
    fcntl(self->pin_fd, F_OFD_SETLK, &lock);
}

void cache_release(cache *self) {
    set_lock(self->pin_fd, F_OFD_SETLK, F_UNLCK, NULL);
    cache_make_room(self, 0);
}

void cache_discard(cache *self, const Drover__Blob *blob) {
    hash256 hash = codec_blob_hash(blob);
    set_lock(self->pin_fd, F_OFD_SETLK, F_UNLCK, &hash);
    evict(self, &hash);
}

/* ---- Checking ---- */

static bool was_checked(const cache *self, const hash256 *hash, const struct stat *info) {
    for (size_t i = 0; i < self->checked_total && i < MAX_CHECKED; i++) {
        const checked_blob *known = &self->checked[i];
        if (hash_equal(&known->hash, hash) && known->inode == info->st_ino &&
            nanoseconds(known->modified) == nanoseconds(info->st_mtim))
            return true;
    }
    return false;
}

static void remember_check(cache *self, const hash256 *hash, const struct stat *info) {
    if ((uint64_t)info->st_size >= LARGE_BYTES)
        self->checked[self->checked_total++ % MAX_CHECKED] =
            (checked_blob){*hash, info->st_ino, info->st_mtim};
}

cache_state cache_check(cache *self, const Drover__Blob *blob) {
    char path[PATH_MAX];
    struct stat info;
    hash256 hash = codec_blob_hash(blob), found;
    if (stat(blob_store_path(&self->store, &hash, path), &info) != 0)
        return CACHE_ABSENT;
    if (!was_checked(self, &hash, &info)) {
        drover_error ignored;
        if (hash_file(path, &found, NULL, &ignored) != DROVER_OK || !hash_equal(&found, &hash)) {
            unlink(path);
            return CACHE_CORRUPT;
        }
        remember_check(self, &hash, &info);
    }
    /* The time of access is set by hand, since file systems are often mounted not to keep it. */
    struct timespec times[2] = {{0}, {.tv_nsec = UTIME_OMIT}};
    clock_gettime(CLOCK_REALTIME, &times[0]);
    utimensat(AT_FDCWD, path, times, 0);
    return CACHE_SOUND;
}

void cache_trust(cache *self, const Drover__Blob *blob) {
    char path[PATH_MAX];
    struct stat info;
    hash256 hash = codec_blob_hash(blob);
    /* Backdated, so that no running job takes it for an output. Its time of use is the other one. */
    struct timespec times[2] = {{0}, {.tv_sec = 1}};
    clock_gettime(CLOCK_REALTIME, &times[0]);
    utimensat(AT_FDCWD, blob_store_path(&self->store, &hash, path), times, 0);
    if (stat(path, &info) == 0)
        remember_check(self, &hash, &info);
}

void cache_distrust(cache *self) {
    self->checked_total = 0;
}

/* ---- Models. These are hints to the scheduler, so a failure here costs only a download. ---- */

void cache_add_model(cache *self, const hash256 *affinity, const Drover__Blob *weights) {
    char name[HASH_TEXT_BYTES], link[PATH_MAX], target[PATH_MAX];
    drover_error ignored;
    hash256 hash = codec_blob_hash(weights);
    if (path_join(link, self->models, hash_to_text(affinity, name), &ignored) != DROVER_OK)
        return;
    unlink(link);
    if (symlink(blob_store_path(&self->store, &hash, target), link) != 0)
        return;
}

size_t cache_list_models(const cache *self, hash256 *affinities, size_t most) {
    DIR *folder = opendir(self->models);
    if (!folder)
        return 0;
    buffer dated = {0};
    for (const struct dirent *entry; (entry = readdir(folder));) {
        dated_entry item = {0};
        struct stat info;
        if (!hash_from_text(entry->d_name, &item.hash))
            continue;
        if (fstatat(dirfd(folder), entry->d_name, &info, 0) != 0) {
            unlinkat(dirfd(folder), entry->d_name, 0);
            continue;
        }
        item.used_ns = nanoseconds(info.st_atim);
        buffer_append(&dated, &item, sizeof item);
    }
    closedir(folder);
    size_t count, listed = 0;
    const dated_entry *entries = sort_by_age(&dated, &count);
    for (; listed < count && listed < most; listed++)
        affinities[listed] = entries[count - 1 - listed].hash;
    buffer_free(&dated);
    return listed;
}
