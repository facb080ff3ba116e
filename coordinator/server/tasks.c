/* Slow work that leaves the loop, and the requests that wait for it. */
#include "coordinator/server/service_state.h"

#include <stdlib.h>
#include <string.h>

/* A waiter that is turned away asks again. */
#define MAX_WAITERS 256

void *task_add(service *self, const task_kind *kind, size_t size, hash256 subject) {
    service_task *task = service_need(self, calloc(1, size));
    if (!task)
        return NULL;
    task->kind = kind;
    task->options = &self->options;
    task->subject = subject;
    service_task **link = &self->tasks;
    while (*link)
        link = &(*link)->next;
    *link = task;
    return task;
}

service_task *task_find(const service *self, const task_kind *kind, hash256 subject) {
    service_task *task = self->tasks;
    while (task && (task->obsolete || task->kind != kind || !hash_equal(&task->subject, &subject)))
        task = task->next;
    return task;
}

hash256 task_subject(uint64_t number) {
    hash256 subject = {{0}};
    memcpy(subject.bytes, &number, sizeof number);
    return subject;
}

void task_add_waiter(service *self, service_task *task, const return_address *waiter) {
    return_address *waiters = BUFFER_ITEMS(&task->waiters, return_address);
    size_t count = BUFFER_COUNT(&task->waiters, return_address);
    for (size_t i = 0; i < count; i++) {
        if (memcmp(&waiters[i].peer, &waiter->peer, sizeof waiter->peer) == 0) {
            waiters[i] = *waiter;
            return;
        }
    }
    if (count < MAX_WAITERS) {
        buffer_append(&task->waiters, waiter, sizeof *waiter);
        service_check(self, !task->waiters.failed);
    }
}

void task_answer(service *self, const service_task *task, Drover__Envelope *envelope) {
    for (size_t i = 0; i < BUFFER_COUNT(&task->waiters, return_address); i++)
        service_send(self, &BUFFER_ITEMS(&task->waiters, return_address)[i], envelope);
}

void task_refuse(service *self, const service_task *task, Drover__Refusal__Code code) {
    for (size_t i = 0; i < BUFFER_COUNT(&task->waiters, return_address); i++) {
        service_refuse(self, &BUFFER_ITEMS(&task->waiters, return_address)[i], code, "%s",
                       task->error.message);
    }
}

void tasks_start(service *self) {
    for (service_task *task = self->tasks; task; task = task->next) {
        if (!task->started) {
            task->started = true;
            self->options.start_task(self->options.user, task);
        }
    }
}

void service_task_work(service_task *task) {
    task->kind->work(task);
}

static void task_free(service_task *task) {
    if (task->kind->clear)
        task->kind->clear(task);
    buffer_free(&task->waiters);
    arena_free(&task->memory);
    free(task);
}

void service_finish_task(service *self, service_task *task) {
    service_task **link = &self->tasks;
    while (*link != task)
        link = &(*link)->next;
    *link = task->next;
    if (!task->obsolete && !store_failed(self->store))
        task->kind->finish(self, task);
    task_free(task);
}

void tasks_free(service *self) {
    while (self->tasks) {
        service_task *task = self->tasks;
        self->tasks = task->next;
        task_free(task);
    }
}
