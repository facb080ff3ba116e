/* The threads that work the service's tasks. The pool borrows each task from start until it is taken back.
 * Only the loop's thread calls these. */
#ifndef DROVER_COORDINATOR_SERVER_TASK_POOL_H
#define DROVER_COORDINATOR_SERVER_TASK_POOL_H

#include "coordinator/server/service.h"

typedef struct task_pool task_pool;

drover_status task_pool_open(task_pool **opened, drover_error *err);

/* Waits for the tasks that are at work, and drops the rest. */
void task_pool_close(task_pool *pool);

void task_pool_start(task_pool *pool, service_task *task);

/* Readable while a task is done. */
int task_pool_fd(const task_pool *pool);

/* A task that is done, or NULL. */
service_task *task_pool_take(task_pool *pool);

#endif
