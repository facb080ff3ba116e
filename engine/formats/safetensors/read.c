#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "common/json.h"
#include "engine/formats/directory.h"

enum { MAX_HEADER_BYTES = 100000000, LENGTH_BYTES = 8 };

static bool read_size(const json_t *value, uint64_t *out) {
    *out = (uint64_t)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static drover_status describe(const json_t *spec, stored_tensor *stored, drover_error *err) {
    const char *dtype_name = json_string_value(json_object_get(spec, "dtype"));
    const json_t *shape = json_object_get(spec, "shape");
    const json_t *offsets = json_object_get(spec, "data_offsets");
    uint64_t end, elements;
    if (!dtype_name || !json_is_array(shape) || json_array_size(offsets) != 2 ||
        !read_size(json_array_get(offsets, 0), &stored->offset) ||
        !read_size(json_array_get(offsets, 1), &end) || end < stored->offset)
        return error_set(err, DROVER_ERROR_INPUT, "needs a dtype, a shape and two data_offsets in order");
    const dtype_traits *traits = dtype_by_name(dtype_name);
    if (!traits)
        return error_set(err, DROVER_ERROR_INPUT, "unknown dtype %s", dtype_name);
    if (json_array_size(shape) > WEIGHTS_MAX_RANK)
        return error_set(err, DROVER_ERROR_INPUT, "more than %d dimensions", WEIGHTS_MAX_RANK);

    weights_tensor *tensor = &stored->tensor;
    tensor->dtype = traits->dtype;
    tensor->dtype_name = traits->name;
    tensor->rank = (int)json_array_size(shape);
    for (int i = 0; i < tensor->rank; i++) {
        uint64_t size;
        if (!read_size(json_array_get(shape, (size_t)i), &size))
            return error_set(err, DROVER_ERROR_INPUT, "its shape must be whole numbers, none below 0");
        tensor->shape[i] = size;
    }
    stored->bytes = end - stored->offset;
    if (!directory_count_elements(tensor, &elements) || elements * traits->bits % 8 != 0 ||
        elements * traits->bits / 8 != stored->bytes)
        return error_set(err, DROVER_ERROR_INPUT, "its shape and dtype do not fit its %" PRIu64 " bytes",
                         stored->bytes);
    return DROVER_OK;
}

static int compare_places(const void *left, const void *right) {
    const stored_tensor *a = left, *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* Checks that the tensors cover the data exactly, and makes their offsets count from the file's start. */
static drover_status place(stored_tensor *tensors, size_t count, uint64_t data_start, uint64_t file_size,
                           drover_error *err) {
    if (count > 1)
        qsort(tensors, count, sizeof *tensors, compare_places);
    uint64_t end = data_start;
    for (size_t i = 0; i < count; i++) {
        tensors[i].offset += data_start;
        if (tensors[i].offset != end)
            return error_set(err, DROVER_ERROR_INPUT, "tensor %s does not start where the one before it ends",
                             tensors[i].tensor.name);
        end += tensors[i].bytes;
    }
    if (end != file_size)
        return error_set(err, DROVER_ERROR_INPUT,
                         "the file %s: it has %" PRIu64 " bytes, and its header describes %" PRIu64,
                         end > file_size ? "is truncated" : "has surplus data", file_size, end);
    return DROVER_OK;
}

static drover_status list_header(json_t *header, source *s, uint64_t data_start, directory *d,
                                 drover_error *err) {
    size_t first = d->count;
    const char *name;
    json_t *spec;
    json_object_foreach(header, name, spec) {
        if (strcmp(name, "__metadata__") == 0)
            continue;
        stored_tensor stored = {.tensor.name = name, .source = s, .entry = SOURCE_WHOLE_FILE};
        if (describe(spec, &stored, err) != DROVER_OK)
            return error_wrap(err, "tensor %s", name);
        TRY(directory_add(d, &stored, err));
    }
    return place(d->count > first ? d->tensors + first : NULL, d->count - first, data_start, s->size, err);
}

drover_status safetensors_list(source *s, directory *d, drover_error *err) {
    char start[LENGTH_BYTES + 1];
    uint64_t length;
    TRY(source_read(s, SOURCE_WHOLE_FILE, 0, start, sizeof start, err));
    memcpy(&length, start, sizeof length);
    if (start[LENGTH_BYTES] != '{')
        return error_set(err, DROVER_ERROR_INPUT, "not a safetensors file: it has no JSON header");
    if (length > MAX_HEADER_BYTES)
        return error_set(err, DROVER_ERROR_INPUT, "its header claims more than %d bytes", MAX_HEADER_BYTES);
    if (length > s->size - LENGTH_BYTES)
        return error_set(err, DROVER_ERROR_INPUT, "the file is truncated inside its header");

    char *text = malloc(length + 1);
    if (!text)
        return error_memory(err);
    json_t *header = NULL;
    drover_status status = source_read(s, SOURCE_WHOLE_FILE, LENGTH_BYTES, text, length, err);
    if (status == DROVER_OK)
        status = json_parse_unique("its header", text, length, &header, err);
    if (status == DROVER_OK)
        status = list_header(header, s, LENGTH_BYTES + length, d, err);
    json_decref(header);
    free(text);
    return status;
}
