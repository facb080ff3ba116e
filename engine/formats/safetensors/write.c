#include "engine/formats/safetensors/write.h"

#include <stdlib.h>
#include <string.h>

#include "common/file.h"
#include "common/json.h"
#include "engine/formats/directory.h"

static size_t entry_bytes(const safetensors_entry *entry) {
    size_t bytes = weights_dtype_size(entry->dtype);
    for (int i = 0; i < entry->rank; i++)
        bytes *= entry->shape[i];
    return bytes;
}

static int compare_entries(const void *left, const void *right) {
    const safetensors_entry *a = *(const safetensors_entry *const *)left;
    const safetensors_entry *b = *(const safetensors_entry *const *)right;
    int by_type = (int)dtype_of(a->dtype)->order - (int)dtype_of(b->dtype)->order;
    return by_type ? by_type : strcmp(a->name, b->name);
}

static void make_header(buffer *header, const safetensors_entry **sorted, size_t count) {
    uint64_t length = 0;
    buffer_append(header, &length, sizeof length);
    buffer_append_text(header, "{\"__metadata__\":{\"format\":\"pt\"}");
    size_t offset = 0;
    for (size_t i = 0; i < count; i++) {
        const safetensors_entry *entry = sorted[i];
        buffer_append_byte(header, ',');
        json_write_string(header, entry->name, strlen(entry->name));
        buffer_printf(header, ":{\"dtype\":\"%s\",\"shape\":[", dtype_of(entry->dtype)->name);
        for (int axis = 0; axis < entry->rank; axis++)
            buffer_printf(header, "%s%zu", axis ? "," : "", entry->shape[axis]);
        buffer_printf(header, "],\"data_offsets\":[%zu,%zu]}", offset, offset + entry_bytes(entry));
        offset += entry_bytes(entry);
    }
    buffer_printf(header, "}%*s", (int)(7 - header->size % 8), "");
    length = header->size - sizeof length;
    if (!header->failed)
        memcpy(header->data, &length, sizeof length);
}

static drover_status append_entry(file_writer *writer, const safetensors_entry *entry, drover_error *err) {
    size_t bytes = entry_bytes(entry);
    if (bytes == 0)
        return DROVER_OK;
    if (entry->data)
        return file_append(writer, entry->data, bytes, err);
    void *data = malloc(bytes);
    if (!data)
        return error_memory(err);
    drover_status status = entry->fill(entry, data, err);
    if (status == DROVER_OK)
        status = file_append(writer, data, bytes, err);
    free(data);
    return status;
}

static drover_status write_file(const char *path, const buffer *header, const safetensors_entry **sorted,
                                size_t count, drover_error *err) {
    TRY(buffer_status(header, err));
    file_writer writer;
    TRY(file_begin(&writer, path, 0666, err));
    drover_status status = file_append(&writer, header->data, header->size, err);
    for (size_t i = 0; status == DROVER_OK && i < count; i++)
        status = append_entry(&writer, sorted[i], err);
    if (status == DROVER_OK)
        return file_commit(&writer, err);
    file_abandon(&writer);
    return status;
}

drover_status safetensors_write(const char *path, const safetensors_entry *entries, size_t count,
                                drover_error *err) {
    const safetensors_entry **sorted = calloc(count + 1, sizeof *sorted);
    if (!sorted)
        return error_memory(err);
    for (size_t i = 0; i < count; i++)
        sorted[i] = &entries[i];
    qsort(sorted, count, sizeof *sorted, compare_entries);
    buffer header = {0};
    make_header(&header, sorted, count);
    drover_status status = write_file(path, &header, sorted, count, err);
    buffer_free(&header);
    free(sorted);
    return status;
}
