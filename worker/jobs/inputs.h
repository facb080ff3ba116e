/* A job's blobs in the forms that the engine takes. */
#ifndef DROVER_WORKER_JOBS_INPUTS_H
#define DROVER_WORKER_JOBS_INPUTS_H

#include <drover/adapter.h>
#include <drover/tokenizer.h>

#include "worker/jobs/job.h"

/* The files whose names start with `prefix`, under the rest of their names. `*out` is overwritten. */
drover_status inputs_list_files(const job_context *job, Drover__File *const *files, size_t count,
                                const char *prefix, drover_files *out, drover_error *err);

/* The PEFT folder among those files. */
drover_status inputs_load_adapter(const job_context *job, Drover__File *const *files, size_t count,
                                  const char *prefix, const drover_model_info *base, drover_adapter **adapter,
                                  drover_error *err);

/* ---- The model after a stage. `stage` is that stage's result, or NULL before the first. ---- */

bool inputs_has_model(const Drover__Result *stage);
bool inputs_has_adapter(const Drover__Result *stage);
/* `base`, with the stage's weights in place of its own if there are any. NULL if memory runs out. */
const Drover__Model *inputs_staged_model(job_context *job, const Drover__Model *base,
                                         const Drover__Result *stage);
/* job_open_model of that. `*adapter` is the caller's to attach and free, and NULL if the stage has none. */
drover_status inputs_open_staged(job_context *job, const Drover__Model *base, const Drover__Result *stage,
                                 drover_model **model, drover_adapter **adapter, drover_error *err);

/* To decode replies: the base's, with the tokens that an adapter or a stage has added. Both may be NULL. */
drover_status inputs_open_tokenizer(const job_context *job, const Drover__Folder *base,
                                    const Drover__Folder *adapter, const Drover__Result *stage,
                                    drover_tokenizer **tokenizer, drover_error *err);

/* ---- Rows ---- */

/* The rows of a blob of Examples, in `memory`. A row's id is its index. */
drover_status inputs_load_examples(const job_context *job, const Drover__Blob *blob, arena *memory,
                                   drover_example **rows, size_t *count, drover_error *err);

/* The same, with their `targets`: `width` of them a row. Each row's label is then its index. */
drover_status inputs_load_targets(const job_context *job, const Drover__Blob *blob, size_t width,
                                  arena *memory, drover_example **rows, size_t *count, const float **targets,
                                  drover_error *err);

#endif
