/* A service on a real store and blob store in the test's folder, with tasks worked on the spot.
 *
 * A peer is a letter: workers are 'a' and up, which is also their session, and the client is CLIENT. Messages
 * that are returned last as long as the test. */
#ifndef DROVER_TESTS_COORDINATOR_SERVER_HARNESS_H
#define DROVER_TESTS_COORDINATOR_SERVER_HARNESS_H

#include "coordinator/server/service.h"
#include "tests/support/test.h"

#define CLIENT '@'
#define HARNESS_LEASE_MS 10000

typedef struct {
    service_options options;
    state_store *store;
    blob_store blobs;
    service *service;
    service_time time;
    uint64_t epoch;
    uint64_t next_token;
    uint32_t boots;
    bool hold_tasks;
    const char *host; /* that messages come from */
    service_task *tasks[16];
    size_t task_count;
    buffer mail[128]; /* by peer: `Drover__Envelope *` */
    size_t key_changes;
    arena memory;
} harness;

extern harness rig;

/* Starts, or kills and starts again. */
void boot(bool local);
void shut_down(void);

/* Ends the batch, and then finishes tasks, unless they are held, until there are none. */
void settle(void);
void pass_time(int64_t duration_ms);

/* Each of these is a batch. They return the last message for that peer, or NULL, and clear its mail. */
Drover__Envelope *send_bytes(char peer, key_role role, const void *data, size_t size);
Drover__Envelope *send_as(char peer, Drover__Envelope *envelope);
Drover__Envelope *last_mail(char peer);

#define ASSERT_REFUSED(reply, CODE, part) assert_refused((reply), DROVER__REFUSAL__CODE__##CODE, (part))
void assert_refused(const Drover__Envelope *reply, Drover__Refusal__Code code, const char *part);

Drover__Blob *put_blob(const char *text);
Drover__Blob *name_blob(const void *data, size_t size);

/* Plans as a chain of cacheable jobs, one for each letter of the name, which is all that sets a job apart.
 * Every job's numerics version is the submission's. */
Drover__Submission *chain(const char *letters);
uint64_t submit(Drover__Submission *submission);
Drover__SubmitReply *submit_with(Drover__Submission *submission, uint64_t token, bool sole);
Drover__RunStatus *status_of(uint64_t run);
Drover__RunStatus *cancel(uint64_t run);
Drover__RunStatus *retry(uint64_t run);
Drover__Envelope *fetch(uint64_t run);

/* The run's log, a line an entry. */
const char *log_of(uint64_t run);

/* These return the worker's next assignment, or NULL. */
Drover__Assignment *assignment_in(const Drover__Envelope *orders);
Drover__Assignment *join(char worker, uint32_t numerics);
Drover__Assignment *finish(char worker, const Drover__Assignment *assignment, Drover__Blob *file);
Drover__Assignment *report_outcome(char worker, Drover__AttemptOutcome outcome);

Drover__Envelope *save(char worker, const Drover__Assignment *assignment, uint64_t step, Drover__Blob *state);

#endif
