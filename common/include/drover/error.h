/* How every fallible call reports: a status, and a message for a person in the caller's drover_error. */
#ifndef DROVER_ERROR_H
#define DROVER_ERROR_H

#define DROVER_ERROR_BYTES 1024

typedef enum {
    DROVER_OK = 0,
    DROVER_ERROR_INPUT,       /* Bad usage, config, model or data. Trying again cannot help. */
    DROVER_ERROR_IO,          /* The file system or the operating system refused. */
    DROVER_ERROR_MEMORY,      /* An allocation failed. */
    DROVER_ERROR_NETWORK,     /* A peer is absent, or refused. */
    DROVER_ERROR_FAILED,      /* The work itself failed. */
    DROVER_ERROR_INTERRUPTED, /* Someone asked it to stop. */
} drover_status;

/* Written only on failure. Needs no freeing. */
typedef struct {
    drover_status status;
    char message[DROVER_ERROR_BYTES];
} drover_error;

#endif
