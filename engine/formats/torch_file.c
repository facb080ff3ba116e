/* Lists the tensors of torch.save's two forms: a zip archive, or five pickles followed by the storages. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/error.h"
#include "engine/formats/directory.h"
#include "engine/formats/pickle.h"

static const char LEGACY_MAGIC[] = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19\x2e";

/* A stride of 0 repeats elements, so a small file could otherwise describe a tensor of any size. */
enum { MAX_REPEATED_ELEMENTS = 1 << 24 };

typedef struct {
    const char *key;
    weights_dtype dtype;
    uint64_t elements;
    int64_t entry;
    uint64_t offset;
    bool located;
} storage;

typedef struct {
    source *source;
    arena memory;
    const pickle_value *state;
    storage *storages; /* In order of key, each once. */
    size_t storage_count;
} torch_file;

static bool is_size(const pickle_value *value) {
    return value->kind == PICKLE_INTEGER && value->integer >= 0 && value->integer >> 56 == 0;
}

static uint64_t storage_bytes(const storage *s) {
    return s->elements * weights_dtype_size(s->dtype);
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(((const storage *)a)->key, ((const storage *)b)->key);
}

static storage *find_storage(const torch_file *f, const char *key) {
    return bsearch(&(storage){.key = key}, f->storages, f->storage_count, sizeof(storage), compare_keys);
}

/* A persistent id is ("storage", type, key, device, elements) and, in the legacy form, a view or None. */
static bool read_storage(const pickle_value *tensor, storage *out) {
    if (tensor->count < 4 || tensor->items[0]->kind != PICKLE_STORAGE || tensor->items[0]->count < 5)
        return false;
    pickle_value *const *id = tensor->items[0]->items;
    if (id[1]->kind != PICKLE_STORAGE_TYPE || id[2]->kind != PICKLE_STRING || !is_size(id[4]) ||
        (tensor->items[0]->count > 5 && id[5]->kind != PICKLE_NONE))
        return false;
    *out = (storage){id[2]->text, (weights_dtype)id[1]->integer, (uint64_t)id[4]->integer, -1, 0, false};
    return true;
}

static drover_status collect_storages(torch_file *f, drover_error *err) {
    if (f->state->kind != PICKLE_DICT)
        return error_set(err, DROVER_ERROR_INPUT, "it does not hold a state dict");
    size_t count = f->state->count / 2;
    f->storages = arena_alloc(&f->memory, (count + 1) * sizeof *f->storages);
    if (!f->storages)
        return error_memory(err);
    for (size_t i = 0; i < count; i++) {
        const pickle_value *name = f->state->items[2 * i], *tensor = f->state->items[2 * i + 1];
        if (name->kind != PICKLE_STRING)
            return error_set(err, DROVER_ERROR_INPUT, "it does not hold a state dict: a key is not a name");
        if (tensor->kind != PICKLE_TENSOR)
            return error_set(err, DROVER_ERROR_INPUT,
                             "%s is not a tensor; save the model's state_dict() on its own", name->text);
        if (!read_storage(tensor, &f->storages[i]))
            return error_set(err, DROVER_ERROR_INPUT, "tensor %s has no usable storage", name->text);
    }
    qsort(f->storages, count, sizeof *f->storages, compare_keys);
    for (size_t i = 0; i < count; i++) {
        const storage *next = &f->storages[i],
                      *last = &f->storages[f->storage_count ? f->storage_count - 1 : 0];
        if (f->storage_count == 0 || strcmp(last->key, next->key) != 0)
            f->storages[f->storage_count++] = *next;
        else if (last->dtype != next->dtype || last->elements != next->elements)
            return error_set(err, DROVER_ERROR_INPUT, "storage %s has two types or sizes", next->key);
    }
    return DROVER_OK;
}

/* Takes (storage, offset, size, stride, ...), and checks that every element lies inside the storage. */
static bool read_layout(const pickle_value *arguments, const storage *home, stored_tensor *out) {
    const pickle_value *offset = arguments->items[1], *size = arguments->items[2],
                       *stride = arguments->items[3];
    if (!is_size(offset) || size->kind != PICKLE_TUPLE || stride->kind != PICKLE_TUPLE ||
        size->count != stride->count || size->count > WEIGHTS_MAX_RANK)
        return false;
    out->tensor.rank = (int)size->count;
    out->offset = home->offset + (uint64_t)offset->integer * weights_dtype_size(home->dtype);
    for (size_t i = 0; i < size->count; i++) {
        if (!is_size(size->items[i]) || !is_size(stride->items[i]))
            return false;
        out->tensor.shape[i] = (size_t)size->items[i]->integer;
        out->stride[i] = (uint64_t)stride->items[i]->integer;
    }
    uint64_t elements, last = (uint64_t)offset->integer, dense = 1;
    if (!directory_count_elements(&out->tensor, &elements) ||
        (elements > home->elements && elements > MAX_REPEATED_ELEMENTS))
        return false;
    for (size_t i = size->count; elements > 0 && i-- > 0;) {
        uint64_t reach;
        if (__builtin_mul_overflow(out->tensor.shape[i] - 1, out->stride[i], &reach) ||
            __builtin_add_overflow(last, reach, &last))
            return false;
        out->strided |= out->tensor.shape[i] > 1 && out->stride[i] != dense;
        dense *= out->tensor.shape[i];
    }
    return elements == 0 || last < home->elements;
}

static drover_status add_tensors(const torch_file *f, directory *d, drover_error *err) {
    for (size_t i = 0; i < f->state->count; i += 2) {
        const char *name = f->state->items[i]->text;
        const pickle_value *arguments = f->state->items[i + 1];
        const storage *home = find_storage(f, arguments->items[0]->items[2]->text);
        if (!home->located)
            return error_set(err, DROVER_ERROR_INPUT, "the file lacks the data of tensor %s", name);
        stored_tensor stored = {
            .tensor = {.name = name, .dtype = home->dtype, .dtype_name = dtype_of(home->dtype)->name},
            .source = f->source,
            .entry = home->entry,
        };
        if (!read_layout(arguments, home, &stored))
            return error_set(err, DROVER_ERROR_INPUT, "tensor %s does not fit its storage", name);
        TRY(directory_add(d, &stored, err));
    }
    return DROVER_OK;
}

/* Loads the start of an entry, up to the size that a pickle may have. */
static drover_status load_start(torch_file *f, int64_t entry, uint64_t entry_size, uint8_t **data,
                                size_t *size, drover_error *err) {
    *size = entry_size < PICKLE_MAX_BYTES ? entry_size : PICKLE_MAX_BYTES;
    *data = arena_alloc(&f->memory, *size + 1);
    return *data ? source_read(f->source, entry, 0, *data, *size, err) : error_memory(err);
}

/* Finds PREFIX + NAME in the folder of `pickle_name`. */
static drover_status find_beside(torch_file *f, const char *pickle_name, const char *prefix, const char *name,
                                 int64_t *entry, uint64_t *size, drover_error *err) {
    char path[1024];
    int top = (int)strcspn(pickle_name, "/");
    if ((size_t)snprintf(path, sizeof path, "%.*s/%s%s", top, pickle_name, prefix, name) >= sizeof path)
        return error_set(err, DROVER_ERROR_INPUT, "the name of an entry is too long");
    return source_find_entry(f->source, path, entry, size, err);
}

static drover_status refuse_big_endian(drover_error *err) {
    return error_set(err, DROVER_ERROR_INPUT, "it was saved on a big-endian machine");
}

static drover_status read_archive(torch_file *f, const char *path, drover_error *err) {
    TRY(source_open_archive(f->source, path, err));
    const char *pickle_name = source_find_below_top(f->source, "data.pkl");
    int64_t entry = -1;
    uint64_t entry_size = 0;
    if (pickle_name)
        TRY(source_find_entry(f->source, pickle_name, &entry, &entry_size, err));
    if (entry < 0)
        return error_set(err, DROVER_ERROR_INPUT, "not a torch.save file: the archive has no data.pkl");
    uint8_t *data;
    size_t size, at = 0;
    TRY(load_start(f, entry, entry_size, &data, &size, err));
    TRY(pickle_read(data, size, &at, &f->memory, &f->state, err));
    TRY(collect_storages(f, err));

    TRY(find_beside(f, pickle_name, "", "byteorder", &entry, &entry_size, err));
    if (entry >= 0 && entry_size == strlen("big"))
        return refuse_big_endian(err);
    for (storage *s = f->storages; s < f->storages + f->storage_count; s++) {
        TRY(find_beside(f, pickle_name, "data/", s->key, &s->entry, &entry_size, err));
        s->located = s->entry >= 0;
        if (s->located && entry_size < storage_bytes(s))
            return error_set(err, DROVER_ERROR_INPUT, "storage %s is truncated", s->key);
    }
    return DROVER_OK;
}

static bool says_big_endian(const pickle_value *machine) {
    for (size_t i = 0; machine->kind == PICKLE_DICT && i < machine->count; i += 2) {
        const pickle_value *key = machine->items[i], *value = machine->items[i + 1];
        if (key->kind == PICKLE_STRING && strcmp(key->text, "little_endian") == 0)
            return value->kind == PICKLE_INTEGER && value->integer == 0;
    }
    return false;
}

/* The storages follow the pickles in the order of `keys`, each after its count of elements. */
static drover_status locate_legacy(torch_file *f, const pickle_value *keys, uint64_t offset,
                                   drover_error *err) {
    for (size_t i = 0; keys->kind == PICKLE_LIST && i < keys->count; i++) {
        storage *s = keys->items[i]->kind == PICKLE_STRING ? find_storage(f, keys->items[i]->text) : NULL;
        if (!s || s->located)
            return error_set(err, DROVER_ERROR_INPUT, "its list of storages does not match its tensors");
        uint64_t elements;
        TRY(source_read(f->source, SOURCE_WHOLE_FILE, offset, &elements, sizeof elements, err));
        if (elements != s->elements)
            return error_set(err, DROVER_ERROR_INPUT, "storage %s has %" PRIu64 " elements, not %" PRIu64,
                             s->key, elements, s->elements);
        s->located = true;
        s->entry = SOURCE_WHOLE_FILE;
        s->offset = offset + sizeof elements;
        offset = s->offset + storage_bytes(s);
        if (offset > f->source->size)
            return error_set(err, DROVER_ERROR_INPUT, "the file is truncated inside storage %s", s->key);
    }
    return DROVER_OK;
}

static drover_status read_legacy(torch_file *f, drover_error *err) {
    uint8_t *data;
    size_t size, at = sizeof LEGACY_MAGIC - 1;
    TRY(load_start(f, SOURCE_WHOLE_FILE, f->source->size, &data, &size, err));
    const pickle_value *version, *machine, *keys;
    TRY(pickle_read(data, size, &at, &f->memory, &version, err));
    TRY(pickle_read(data, size, &at, &f->memory, &machine, err));
    if (version->kind != PICKLE_INTEGER || version->integer != 1001)
        return error_set(err, DROVER_ERROR_INPUT, "it has an unknown version of torch.save's format");
    if (says_big_endian(machine))
        return refuse_big_endian(err);
    TRY(pickle_read(data, size, &at, &f->memory, &f->state, err));
    TRY(pickle_read(data, size, &at, &f->memory, &keys, err));
    TRY(collect_storages(f, err));
    return locate_legacy(f, keys, at, err);
}

drover_status torch_file_list(source *s, const char *path, directory *d, drover_error *err) {
    char start[sizeof LEGACY_MAGIC - 1];
    TRY(source_read(s, SOURCE_WHOLE_FILE, 0, start, sizeof start, err));
    bool legacy = memcmp(start, LEGACY_MAGIC, sizeof start) == 0;
    if (!legacy && memcmp(start, "PK\3\4", 4) != 0)
        return error_set(err, DROVER_ERROR_INPUT,
                         "not a file that torch.save wrote with its default settings");
    torch_file f = {.source = s};
    drover_status status = legacy ? read_legacy(&f, err) : read_archive(&f, path, err);
    if (status == DROVER_OK)
        status = add_tensors(&f, d, err);
    arena_free(&f.memory);
    return status;
}
