#include "worker/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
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
/* Other workers add to a shared folder, so it is scanned again this often, but for no more than one part in
 * RESCAN_FACTOR of the time. A small one is also scanned before each eviction. */
#define RESCAN_MS 10000
#define RESCAN_FACTOR 100
#define SMALL_FOLDER_ENTRIES 256
#define USUAL_BLOCK_BYTES 4096
/* Left free for a job's outputs. */
#define DISK_RESERVE_BYTES ((uint64_t)64 << 20)

typedef struct {
    hash256 hash;
    ino_t inode;
    struct timespec modified;
} checked_blob;

typedef struct {
    hash256 hash;
    uint64_t bytes;
    int64_t used_ns;
} dated_entry;

/* What a process knows of the folder. */
typedef struct {
    pthread_mutex_t lock;
    size_t handles;
    uint64_t limit_bytes, used_bytes, block_bytes;
    buffer dated; /* dated_entry, oldest first, as of the last scan */
    size_t next;  /* the first of those that has not been offered for eviction */
    int64_t rescan_ms;
    bool jammed; /* the last scan found too little that could be evicted */
    checked_blob checked[MAX_CHECKED];
    size_t checked_total;
} ledger;

struct cache {
    ledger *shared;
    blob_store store;
    char folder[PATH_MAX];
    char models[PATH_MAX]; /* a link for each affinity, to the blob of its weights */
    int pin_fd, evict_fd;  /* the same file twice, so that our own pins stop us too */
};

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

static bool may_be_an_output(const cache *self, const struct stat *info) {
    struct flock lock = time_lock(F_WRLCK, nanoseconds(info->st_mtim) / 1000000, 1);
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

static int64_t last_use_ns(int64_t accessed_ns, int64_t modified_ms) {
    return accessed_ns > modified_ms * 1000000 ? accessed_ns : modified_ms * 1000000;
}

static uint64_t in_blocks(const ledger *known, uint64_t bytes) {
    return (bytes + known->block_bytes - 1) / known->block_bytes * known->block_bytes;
}

/* Lists the entries with their times of last use, and measures the cache. */
static void scan(cache *self) {
    ledger *known = self->shared;
    int64_t began_ms = clock_now_ms();
    buffer listed = {0};
    drover_error ignored;
    blob_store_list(&self->store, &listed, &ignored);
    buffer_free(&known->dated);
    known->used_bytes = known->next = 0;
    for (size_t i = 0; i < BUFFER_COUNT(&listed, blob_store_entry); i++) {
        const blob_store_entry *entry = &BUFFER_ITEMS(&listed, blob_store_entry)[i];
        if (entry->corrupt) {
            (void)blob_store_remove_entry(&self->store, entry, &ignored);
            continue;
        }
        uint64_t bytes = in_blocks(known, entry->stored_bytes);
        dated_entry item = {entry->hash, bytes > entry->disk_bytes ? bytes : entry->disk_bytes,
                            last_use_ns(entry->accessed_unix_ns, entry->modified_unix_ms)};
        buffer_append(&known->dated, &item, sizeof item);
        known->used_bytes += item.bytes;
    }
    buffer_free(&listed);
    size_t count;
    sort_by_age(&known->dated, &count);
    int64_t rest_ms = RESCAN_FACTOR * (clock_now_ms() - began_ms);
    known->rescan_ms = began_ms + (rest_ms > RESCAN_MS ? rest_ms : RESCAN_MS);
}

/* The limit, or less where the disk cannot hold that much. */
static uint64_t capacity(const cache *self) {
    const ledger *known = self->shared;
    struct statvfs disk;
    if (statvfs(self->store.folder, &disk) != 0)
        return known->limit_bytes;
    uint64_t room = known->used_bytes + (uint64_t)disk.f_bavail * disk.f_frsize;
    room -= room / 4 < DISK_RESERVE_BYTES ? room / 4 : DISK_RESERVE_BYTES;
    return room < known->limit_bytes ? room : known->limit_bytes;
}

/* Goes on through the last scan's entries, passing over those that have been used since. */
static bool evict_until(cache *self, uint64_t bytes) {
    ledger *known = self->shared;
    uint64_t most = capacity(self);
    while (known->used_bytes + bytes > most && known->next < BUFFER_COUNT(&known->dated, dated_entry)) {
        const dated_entry *entry = &BUFFER_ITEMS(&known->dated, dated_entry)[known->next++];
        char path[PATH_MAX];
        struct stat info;
        bool kept =
            stat(blob_store_path(&self->store, &entry->hash, path), &info) == 0 &&
            (last_use_ns(nanoseconds(info.st_atim), nanoseconds(info.st_mtim) / 1000000) > entry->used_ns ||
             may_be_an_output(self, &info));
        if (!kept && evict(self, &entry->hash))
            known->used_bytes -= entry->bytes;
    }
    return known->used_bytes + bytes <= most;
}

bool cache_make_room(cache *self, uint64_t bytes) {
    ledger *known = self->shared;
    pthread_mutex_lock(&known->lock);
    bytes = in_blocks(known, bytes);
    bool small = BUFFER_COUNT(&known->dated, dated_entry) < SMALL_FOLDER_ENTRIES;
    bool fits = clock_now_ms() < known->rescan_ms &&
                (small ? known->used_bytes + bytes <= capacity(self) : evict_until(self, bytes));
    if (!fits && (small || !known->jammed || clock_now_ms() >= known->rescan_ms)) {
        scan(self);
        fits = evict_until(self, bytes);
        known->jammed = !fits;
    }
    known->used_bytes += bytes;
    pthread_mutex_unlock(&known->lock);
    return fits;
}

void cache_count(cache *self, uint64_t bytes) {
    pthread_mutex_lock(&self->shared->lock);
    self->shared->used_bytes += in_blocks(self->shared, bytes);
    pthread_mutex_unlock(&self->shared->lock);
}

static drover_status open_folder(cache *self, const char *folder, drover_error *err) {
    char path[PATH_MAX];
    TRY(path_format(self->folder, err, "%s", folder));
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

static drover_status open_handle(ledger *known, const char *folder, cache **opened, drover_error *err) {
    cache *self = *opened = calloc(1, sizeof *self);
    if (!self)
        return error_memory(err);
    self->pin_fd = self->evict_fd = -1;
    if (open_folder(self, folder, err) != DROVER_OK) {
        cache_close(self);
        *opened = NULL;
        return error_wrap(err, "the cache");
    }
    self->shared = known;
    known->handles++;
    return DROVER_OK;
}

drover_status cache_open(const char *folder, uint64_t limit_bytes, cache **opened, drover_error *err) {
    ledger *known = calloc(1, sizeof *known);
    if (!known)
        return error_memory(err);
    if (open_handle(known, folder, opened, err) != DROVER_OK) {
        free(known);
        return error_status(err);
    }
    struct statvfs disk;
    pthread_mutex_init(&known->lock, NULL);
    known->limit_bytes = limit_bytes;
    /* A network file system gives its unit of transfer here, which may be megabytes. */
    bool plausible = statvfs(folder, &disk) == 0 && disk.f_frsize > 0 && disk.f_frsize <= USUAL_BLOCK_BYTES;
    known->block_bytes = plausible ? disk.f_frsize : USUAL_BLOCK_BYTES;
    cache_make_room(*opened, 0);
    return DROVER_OK;
}

drover_status cache_share(cache *self, cache **opened, drover_error *err) {
    return open_handle(self->shared, self->folder, opened, err);
}

void cache_close(cache *self) {
    if (!self)
        return;
    if (self->pin_fd >= 0)
        close(self->pin_fd);
    if (self->evict_fd >= 0)
        close(self->evict_fd);
    if (self->shared && --self->shared->handles == 0) {
        buffer_free(&self->shared->dated);
        free(self->shared);
    }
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
    ledger *known = self->shared;
    bool found = false;
    pthread_mutex_lock(&known->lock);
    for (size_t i = 0; i < known->checked_total && i < MAX_CHECKED && !found; i++) {
        const checked_blob *blob = &known->checked[i];
        found = hash_equal(&blob->hash, hash) && blob->inode == info->st_ino &&
                nanoseconds(blob->modified) == nanoseconds(info->st_mtim);
    }
    pthread_mutex_unlock(&known->lock);
    return found;
}

static void remember_check(cache *self, const hash256 *hash, const struct stat *info) {
    ledger *known = self->shared;
    pthread_mutex_lock(&known->lock);
    if ((uint64_t)info->st_size >= LARGE_BYTES)
        known->checked[known->checked_total++ % MAX_CHECKED] =
            (checked_blob){*hash, info->st_ino, info->st_mtim};
    pthread_mutex_unlock(&known->lock);
}

cache_state cache_check(cache *self, const Drover__Blob *blob) {
    char path[PATH_MAX];
    struct stat info, now;
    hash256 hash = codec_blob_hash(blob), found;
    if (stat(blob_store_path(&self->store, &hash, path), &info) != 0)
        return errno == ENOENT ? CACHE_ABSENT : CACHE_UNREADABLE;
    if (!was_checked(self, &hash, &info)) {
        drover_error ignored;
        if (hash_file(path, &found, NULL, &ignored) != DROVER_OK)
            return CACHE_UNREADABLE;
        if (!hash_equal(&found, &hash)) {
            /* Another worker may have mended it meanwhile. */
            if (stat(path, &now) == 0 && now.st_ino == info.st_ino)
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
    pthread_mutex_lock(&self->shared->lock);
    self->shared->checked_total = 0;
    pthread_mutex_unlock(&self->shared->lock);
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
