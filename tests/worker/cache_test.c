#include "worker/cache.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/support/test.h"
#include "worker/scratch.h"

/* Sizes are in hundredths of a block of 4 KiB. */
#define SIZE(n) ((size_t)(n)*4096 / 100)

static arena memory;

static cache *open_cache(uint64_t limit) {
    cache *opened;
    ASSERT_OK(cache_open(test_path("cache"), SIZE(limit), &opened, &test_err));
    return opened;
}

static const Drover__Blob *add(cache *blobs, char fill, size_t size) {
    Drover__Blob *blob;
    size = SIZE(size);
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
    const Drover__Blob *blob = add(blobs, 'a', 51200);
    flip_a_byte(blobs, blob, unseen);
    if (unseen) {
        ck_assert_int_eq(cache_check(blobs, blob), CACHE_SOUND);
        cache_distrust(blobs);
    }
    ck_assert_int_eq(cache_check(blobs, blob), CACHE_CORRUPT);
    ck_assert_int_eq(cache_check(blobs, blob), CACHE_ABSENT);
    cache_close(blobs);
}

TEST(an_entry_that_cannot_be_read_is_left_in_place) {
    cache *blobs = open_cache(300);
    const Drover__Blob *blob = add(blobs, 'a', 100);
    struct rlimit limit;
    ck_assert_int_eq(getrlimit(RLIMIT_NOFILE, &limit), 0);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}), 0);
    cache_state state = cache_check(blobs, blob);
    ck_assert_int_eq(setrlimit(RLIMIT_NOFILE, &limit), 0);
    ck_assert_int_eq(state, CACHE_UNREADABLE);
    ck_assert_int_eq(cache_check(blobs, blob), CACHE_SOUND);
    cache_close(blobs);
}

TEST(small_files_count_as_whole_blocks) {
    cache *blobs = open_cache(200);
    const Drover__Blob *a = add(blobs, 'a', 1), *b = add(blobs, 'b', 1), *c = add(blobs, 'c', 1);
    ck_assert(!has(blobs, a) && has(blobs, b) && has(blobs, c));
    cache_close(blobs);
}

TEST(a_large_cache_evicts_from_one_scan_and_passes_over_what_was_used_since) {
    enum { FILES = 300 };
    cache_close(open_cache(0));
    const Drover__Blob *old[FILES];
    for (int i = 0; i < FILES; i++) {
        char text[HASH_TEXT_BYTES], name[128];
        hash256 hash = hash_bytes(&i, sizeof i);
        snprintf(name, sizeof name, "cache/blobs/%s", hash_to_text(&hash, text));
        struct timespec times[2] = {{.tv_sec = i + 1}, {.tv_sec = 1}};
        ck_assert_int_eq(utimensat(AT_FDCWD, test_write_bytes(name, &i, sizeof i), times, 0), 0);
        old[i] = codec_new_blob(&memory, &hash, sizeof i);
    }
    cache *blobs = open_cache((uint64_t)100 * FILES), *slot;
    ASSERT_OK(cache_share(blobs, &slot, &test_err));
    ck_assert_int_eq(cache_check(blobs, old[0]), CACHE_SOUND);
    add(blobs, 'a', 100);
    add(slot, 'b', 100);
    ck_assert(has(blobs, old[0]) && !has(blobs, old[1]) && !has(blobs, old[2]) && has(blobs, old[3]));
    cache_close(slot);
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
