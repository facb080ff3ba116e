#include "worker/jobs/machine_record.h"

json_t *machine_record(const job_context *job) {
    const Drover__WorkerInfo *worker = job_worker(job);
    json_t *machine =
        json_pack("{so so sI sI so so}", "host", json_from_text(worker->host), "cpu",
                  json_from_text(worker->cpu), "cores", (json_int_t)worker->cores, "memory_bytes",
                  (json_int_t)worker->machine_memory_bytes, "kernel", json_from_text(worker->kernel),
                  "governor", json_from_text(*worker->governor ? worker->governor : NULL));
    return json_pack("{so so so}", "worker", json_from_text(worker->name), "cpu", json_from_text(worker->cpu),
                     "machine", machine);
}
