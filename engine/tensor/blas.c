#include "engine/tensor/blas.h"

#include "common/error.h"
#include "engine/kernels/kernels.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARY_FILE "libopenblas.so.0"

static pthread_once_t once = PTHREAD_ONCE_INIT;
static void *handle;
static blas_library loaded;
static drover_error failure;

/* OpenBLAS goes by model numbers, and takes a CPU that is newer than itself for one with only SSE. */
static const char *core_for_this_cpu(void) {
#if defined(__x86_64__)
    kernel_set set;
    if (kernel_set_find("avx512", &set))
        return "SkylakeX";
    if (kernel_set_find("avx2", &set))
        return __builtin_cpu_is("amd") ? "Zen" : "Haswell";
#endif
    return NULL;
}

/* The environment is the only way to reach its initialiser. What the user has set stands. */
static void open_library(void) {
    const char *const settings[][2] = {{"OPENBLAS_NUM_THREADS", "1"},
                                       {"OPENBLAS_CORETYPE", core_for_this_cpu()}};
    bool ours[ARRAY_COUNT(settings)];
    for (size_t i = 0; i < ARRAY_COUNT(settings); i++)
        ours[i] = settings[i][1] && !getenv(settings[i][0]) && setenv(settings[i][0], settings[i][1], 0) == 0;
    handle = dlopen(LIBRARY_FILE, RTLD_LAZY | RTLD_LOCAL);
    if (!handle)
        error_write(&failure, DROVER_ERROR_FAILED, "cannot load OpenBLAS (package libopenblas0): %s",
                    dlerror());
    for (size_t i = 0; i < ARRAY_COUNT(settings); i++)
        if (ours[i])
            unsetenv(settings[i][0]);
}

static void *find(const char *name, drover_error *err) {
    void *address = dlsym(handle, name);
    if (!address)
        error_write(err, DROVER_ERROR_FAILED, LIBRARY_FILE " has no function %s", name);
    return address;
}

static void load_once(void) {
    open_library();
    if (!handle)
        return;
    void (*set_threads)(int) = find("openblas_set_num_threads", &failure);
    const char *(*core_name)(void) = find("openblas_get_corename", &failure);
    loaded.sgemm = find("cblas_sgemm", &failure);
    if (set_threads && core_name) {
        set_threads(1);
        loaded.core = core_name();
    }
}

drover_status blas_load(const blas_library **library, drover_error *err) {
    pthread_once(&once, load_once);
    if (failure.status != DROVER_OK)
        *err = failure;
    else
        *library = &loaded;
    return failure.status;
}

drover_status blas_symbol(const char *name, void **address, drover_error *err) {
    const blas_library *library = NULL;
    TRY(blas_load(&library, err));
    *address = find(name, err);
    return *address ? DROVER_OK : error_status(err);
}
