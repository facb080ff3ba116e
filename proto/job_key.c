#include "proto/job_key.h"

#include "proto/codec.h"

job_keys job_make_keys(const Drover__Job *job, const Drover__Result *const *parents) {
    hasher h;
    hasher_begin(&h);
    hash256 part = codec_hash(&job->base, CODEC_WITHOUT_INCIDENTAL);
    hasher_add(&h, part.bytes, HASH_BYTES);
    for (size_t i = 0; i < job->n_parents; i++) {
        Drover__Folder files = DROVER__FOLDER__INIT;
        files.files = parents[i]->files;
        files.n_files = parents[i]->n_files;
        part = codec_hash(&files.base, CODEC_ALL_FIELDS);
        hasher_add(&h, part.bytes, HASH_BYTES);
    }
    hasher with_numerics = h;
    hasher_add_u64(&with_numerics, job->needs ? job->needs->numerics : 0);
    return (job_keys){.checkpoint = hasher_end(&h), .result = hasher_end(&with_numerics)};
}
