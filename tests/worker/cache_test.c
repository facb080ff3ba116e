#include "worker/cache.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/test.h"
#include "worker/scratch.h"

static arena memory;

static cache *open_cache(uint64_t limit_bytes) {
    cache *opened;
    ASSERT_OK(cache_open(test_path("cache"), limit_bytes, &opened, &test_err));
    return opened;
}

static const Drover__Blob *add(cache *blobs, char fill, size_t size) {
    Drover__Blob *blob;
    cache_make_room(blobs, size);
    ASSERT_OK(blob_store_put(cache_store(blobs), memset(arena_alloc(&memory, size), fill, size), size,
                             &memory, &blob, &test_err));
    ck_assert_int_eq(cache_check(blobs, blob), CACHE_SOUND);
    return blob;
}

static bool has(const cache *blobs, const Drover__Blob *blob) {
    return blob_store_has(cache_store(blobs), blob);
}

TEST(the_least_recently_used_blob_makes_room_even_after_a_restart) {
    cache *blobs = open_cache(300);
    const Drover__Blob *a = add(blobs, 'a', 100), *b = add(blobs, 'b', 100), *c = add(blobs, 'c', 100);
    ck_assert_int_eq(cache_check(blobs, a), CACHE_SOUND);
    cache_close(blobs);
    blobs = open_cache(300);
    add(blobs, 'd', 100);
    ck_assert(has(blobs, a) && !has(blobs, b) && has(blobs, c));
    cache_close(blobs);
    blobs = open_cache(100);
    ck_assert(!has(blobs, a) && !has(blobs, c));
    cache_close(blobs);
}

TEST(a_pin_holds_against_its_own_worker_and_others_until_released) {
    cache *mine = open_cache(50), *theirs = open_cache(50);
    const Drover__Blob *blob = add(mine, 'a', 100);
    cache_pin(mine, blob);
    ck_assert(!cache_make_room(mine, 10));
    cache_make_room(theirs, 60);
    cache_discard(theirs, blob);
    ck_assert(has(mine, blob));
    cache_release(mine);
    ck_assert(!has(mine, blob));
    cache_close(mine);
    cache_close(theirs);
}

TEST(a_running_jobs_outputs_outlast_another_workers_trimming_but_downloads_do_not) {
    cache *mine = open_cache(50), *theirs = open_cache(50);
    cache_pin_outputs(mine);
    const Drover__Blob *output = add(mine, 'a', 100), *download = add(theirs, 'b', 100);
    cache_trust(theirs, download);
    cache_release(theirs);
    ck_assert(has(mine, output) && !has(mine, download));
    cache_release(mine);
    ck_assert(!has(mine, output));
    cache_close(mine);
    cache_close(theirs);
}

/* With `unseen`, the file keeps its time, as when a disk decays. */
static void flip_a_byte(const cache *blobs, const Drover__Blob *blob, bool unseen) {
    char path[PATH_MAX];
    struct stat info;
    hash256 hash = codec_blob_hash(blob);
    int fd = open(blob_store_path(cache_store(blobs), &hash, path), O_WRONLY);
    ck_assert(fstat(fd, &info) == 0 && pwrite(fd, "!", 1, 5) == 1);
    info.st_mtim.tv_sec += !unseen;
    ck_assert_int_eq(futimens(fd, (struct timespec[]){info.st_atim, info.st_mtim}), 0);
    close(fd);
}

TEST_LOOP(a_corrupt_blob_is_found_and_removed, 2) {
    bool unseen = _i == 1;
    cache *blobs = open_cache(1 << 30);
    const Drover__Blob *blob = add(blobs, 'a', 2 << 20);
    flip_a_byte(blobs, blob, unseen);
    if (unseen) {
        ck_assert_int_eq(cache_check(blobs, blob), CACHE_SOUND);
        cache_distrust(blobs);
    }
    ck_assert_int_eq(cache_check(blobs, blob), CACHE_CORRUPT);
    ck_assert_int_eq(cache_check(blobs, blob), CACHE_ABSENT);
    cache_close(blobs);
}

TEST(models_are_listed_latest_first_while_their_weights_stay) {
    cache *blobs = open_cache(200);
    hash256 first = {{1}}, second = {{2}}, listed[4];
    cache_add_model(blobs, &first, add(blobs, 'a', 100));
    cache_add_model(blobs, &second, add(blobs, 'b', 100));
    cache_close(blobs);
    blobs = open_cache(200);
    ck_assert_uint_eq(cache_list_models(blobs, listed, 4), 2);
    ck_assert(hash_equal(&listed[0], &second) && hash_equal(&listed[1], &first));
    add(blobs, 'c', 100);
    ck_assert_uint_eq(cache_list_models(blobs, listed, 4), 1);
    ck_assert(hash_equal(&listed[0], &second));
    cache_close(blobs);
}

TEST(scratch_folders_are_cleared_only_once_their_workers_are_gone) {
    scratch_folder living = {0}, killed = {0}, next = {0};
    ASSERT_OK(scratch_open(&living, test_path("scratch"), &test_err));
    ASSERT_OK(scratch_open(&killed, test_path("scratch"), &test_err));
    close(killed.lock_fd);
    ASSERT_OK(scratch_open(&next, test_path("scratch"), &test_err));
    ck_assert(file_exists(living.path) && !file_exists(killed.path));
    scratch_close(&living);
    scratch_close(&next);
    ck_assert_int_eq(rmdir(test_path("scratch")), 0);
}
