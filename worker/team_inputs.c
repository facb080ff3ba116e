#include "worker/team_inputs.h"

#include "common/text.h"
#include "proto/codec.h"
#include "proto/conventions.h"

const Drover__Model *team_model(const Drover__Job *job) {
    return job->kind_case == DROVER__JOB__KIND_STAGE      ? job->stage->model
           : job->kind_case == DROVER__JOB__KIND_REQUESTS ? job->requests->model
                                                          : NULL;
}

static const Drover__File *find(Drover__File *const *files, size_t count, const char *prefix,
                                const Drover__Blob *blob) {
    hash256 wanted = codec_blob_hash(blob);
    for (size_t i = 0; i < count; i++) {
        hash256 hash = codec_blob_hash(files[i]->blob);
        if (text_starts_with(files[i]->name, prefix) && hash_equal(&hash, &wanted))
            return files[i];
    }
    return NULL;
}

/* The blob as a file of the model, or of the one that the first parent has made of it. */
static const Drover__File *model_file(const Drover__Assignment *assignment, const Drover__Blob *blob) {
    const Drover__Model *model = team_model(assignment->job);
    const Drover__File *found =
        model && model->folder ? find(model->folder->files, model->folder->n_files, "", blob) : NULL;
    if (found || assignment->n_parents == 0)
        return found;
    return find(assignment->parents[0]->files, assignment->parents[0]->n_files, STAGE_MODEL_PREFIX, blob);
}

bool team_reads_in_place(const Drover__Assignment *assignment, const Drover__Blob *blob) {
    const Drover__File *file =
        assignment->captain || assignment->n_members ? model_file(assignment, blob) : NULL;
    return file && text_ends_with(file->name, ".safetensors");
}

bool team_needs_blob(const Drover__Assignment *assignment, const Drover__Blob *blob) {
    return !assignment->captain || model_file(assignment, blob);
}
