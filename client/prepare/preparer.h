/* What the sections' preparers share. Each checks its section of one variant against the models and the data,
 * so that bad input is found before any job starts, and turns it into a message and blobs.
 *
 * Messages are made in `memory`, and may point into the config. Whatever these functions return lasts as long
 * as the preparation, and is read once however many variants ask. Their errors start with the config's line.
 */
#ifndef DROVER_CLIENT_PREPARE_PREPARER_H
#define DROVER_CLIENT_PREPARE_PREPARER_H

#include <drover/model.h>
#include <drover/tokenizer.h>

#include "client/config/config.h"
#include "client/examples/examples.h"
#include "client/prepare/usage.h"
#include "proto/codec.h"
#include "proto/schemas/experiment.pb-c.h"

typedef struct {
    const config_set *configs; /* All the variants. */
    const config *config;
    Drover__Variant *variant; /* Being filled in. */
    arena *memory;
    /* Not NULL under --dry-run: append what a person would want to check. It is escaped when shown. */
    buffer *preview;

    model_usage *stage_usages; /* One for each stage of the variant. */
    struct prepare_cache *cache;
} preparer;

typedef struct {
    Drover__Folder *folder;
    drover_files files;
    drover_model_info *info;     /* NULL for an adapter. */
    drover_tokenizer *tokenizer; /* NULL for an adapter, and for a model that has none. */
} prepared_model;

/* `model` is the address of a field or list item of p->config. It is an error if its key is absent. */
drover_status preparer_model(preparer *p, const config_model *model, const prepared_model **out,
                             drover_error *err);
drover_status preparer_adapter(preparer *p, const config_model *adapter, const prepared_model **out,
                               drover_error *err);
/* The base that the adapter names, at its revision; NULL if it names none. */
drover_status preparer_adapter_base(preparer *p, const prepared_model *adapter, const prepared_model **base,
                                    drover_error *err);
/* How a target is to be used: `base` alone, under an `adapter`, or after the stage of index `stage` (-1:
 * none), whose training rows have been read. experiment.chat_template replaces the base's template, but not
 * one that an adapter remembers. */
drover_status preparer_usage(preparer *p, const prepared_model *base, const prepared_model *adapter,
                             int stage, const model_usage **out, drover_error *err);
/* usage_list_files of the base, with experiment.chat_template. */
drover_status preparer_side_files(preparer *p, const prepared_model *base, drover_files *files,
                                  drover_error *err);
/* NULL if the files hold none. */
drover_status preparer_open_tokenizer(preparer *p, const drover_files *files, drover_tokenizer **out,
                                      drover_error *err);
/* The model as a job names it. NULL if memory runs out. */
Drover__Model *preparer_model_message(preparer *p, const prepared_model *model, drover_precision precision,
                                      drover_backend backend);

/* A message's list of `count` pointers with room for one more, or NULL. Only this may have made the list. */
void *preparer_list_with_room(preparer *p, void *items, size_t count);

drover_status preparer_add_bytes(preparer *p, const void *data, size_t size, Drover__Blob **blob,
                                 drover_error *err);
drover_status preparer_add_message(preparer *p, const ProtobufCMessage *message, Drover__Blob **blob,
                                   drover_error *err);
/* A user's file, as it is. It is listed among the run's sources. */
drover_status preparer_add_file(preparer *p, const char *path, Drover__Blob **blob, drover_error *err);
/* One that is listed already, as part of a model or an adapter. */
drover_status preparer_add_known_file(preparer *p, const char *path, Drover__Blob **blob, drover_error *err);
/* Lists a data file among the run's sources, without sending it. */
drover_status preparer_note_source(preparer *p, const config_dataset *dataset, drover_error *err);
/* The same for the file that a field of the config names. `path`, unless NULL, gets its place on this
 * machine. */
drover_status preparer_note_file(preparer *p, const char *const *field, const char **path, drover_error *err);

/* The preparers, in the order in which they run. Each is called only if its section is there, and sets that
 * section of p->variant. */
drover_status prepare_stages(preparer *p, drover_error *err);
drover_status prepare_validation(preparer *p, drover_error *err);
drover_status prepare_sweep(preparer *p, drover_error *err);

#endif
