#include "coordinator/server/task_pool.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "coordinator/server/service_state.h"

/* Enough that hashing one large model holds up neither a plan nor a checkpoint. */
#define THREADS 3

struct task_pool {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    service_task *waiting;
    service_task *done;
    bool closing;
    int fd;
    pthread_t threads[THREADS];
    size_t thread_count;
};

static void push(service_task **list, service_task *task) {
    while (*list)
        list = &(*list)->next_in_pool;
    task->next_in_pool = NULL;
    *list = task;
}

static service_task *pop(service_task **list) {
    service_task *task = *list;
    if (task)
        *list = task->next_in_pool;
    return task;
}

static void *serve(void *user) {
    task_pool *pool = user;
    pthread_mutex_lock(&pool->mutex);
    while (!pool->closing) {
        service_task *task = pop(&pool->waiting);
        if (!task) {
            pthread_cond_wait(&pool->changed, &pool->mutex);
            continue;
        }
        pthread_mutex_unlock(&pool->mutex);
        service_task_work(task);
        pthread_mutex_lock(&pool->mutex);
        push(&pool->done, task);
        eventfd_write(pool->fd, 1);
    }
    pthread_mutex_unlock(&pool->mutex);
    return NULL;
}

drover_status task_pool_open(task_pool **opened, drover_error *err) {
    task_pool *pool = malloc(sizeof *pool);
    if (!pool)
        return error_memory(err);
    *pool = (task_pool){.mutex = PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER,
                        .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE)};
    int cause = pool->fd < 0 ? errno : 0;
    while (cause == 0 && pool->thread_count < THREADS) {
        cause = pthread_create(&pool->threads[pool->thread_count], NULL, serve, pool);
        pool->thread_count += cause == 0;
    }
    if (cause != 0) {
        task_pool_close(pool);
        errno = cause;
        return error_errno(err, "cannot start the coordinator's threads");
    }
    *opened = pool;
    return DROVER_OK;
}

void task_pool_close(task_pool *pool) {
    if (!pool)
        return;
    pthread_mutex_lock(&pool->mutex);
    pool->closing = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->mutex);
    for (size_t i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    if (pool->fd >= 0)
        close(pool->fd);
    free(pool);
}

void task_pool_start(task_pool *pool, service_task *task) {
    pthread_mutex_lock(&pool->mutex);
    push(&pool->waiting, task);
    pthread_cond_signal(&pool->changed);
    pthread_mutex_unlock(&pool->mutex);
}

int task_pool_fd(const task_pool *pool) {
    return pool->fd;
}

service_task *task_pool_take(task_pool *pool) {
    pthread_mutex_lock(&pool->mutex);
    service_task *task = pop(&pool->done);
    if (task) {
        eventfd_t one;
        eventfd_read(pool->fd, &one);
    }
    pthread_mutex_unlock(&pool->mutex);
    return task;
}
