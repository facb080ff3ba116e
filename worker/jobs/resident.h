/* This process's memory. */
#ifndef DROVER_WORKER_JOBS_RESIDENT_H
#define DROVER_WORKER_JOBS_RESIDENT_H

#include <sys/resource.h>

/* The highest resident set so far, mapped pages included. A forked process starts a count of its own. */
static inline double resident_peak_mb(void) {
    struct rusage usage = {0};
    getrusage(RUSAGE_SELF, &usage);
    return (double)usage.ru_maxrss / 1024;
}

#endif
