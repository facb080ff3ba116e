/* One TensorBoard event file a part: records that each hold an Event message with one scalar. */
#include <endian.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "client/report/part.h"

/* The keys of protobuf fields: the number, then the wire type. */
enum {
    EVENT_WALL_TIME = 1 << 3 | 1,
    EVENT_STEP = 2 << 3 | 0,
    EVENT_FILE_VERSION = 3 << 3 | 2,
    EVENT_SUMMARY = 5 << 3 | 2,
    SUMMARY_VALUE = 1 << 3 | 2,
    VALUE_TAG = 1 << 3 | 2,
    VALUE_FLOAT = 2 << 3 | 5,
};
enum { TAG_BYTES = 512 };

typedef struct {
    buffer file;
    double unix_s;
    uint64_t scalars;
} event_writer;

/* CRC-32C, rotated and offset as the format asks. */
static uint32_t masked_crc(const void *data, size_t size) {
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)data)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78U : 0);
    }
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xa282ead8U;
}

static void put_checked(buffer *out, const void *data, size_t size) {
    buffer_append(out, data, size);
    buffer_append(out, &(uint32_t){htole32(masked_crc(data, size))}, sizeof(uint32_t));
}

static void put_varint(buffer *out, char key, uint64_t value) {
    buffer_append_byte(out, key);
    for (; value >= 0x80; value >>= 7)
        buffer_append_byte(out, (char)(value | 0x80));
    buffer_append_byte(out, (char)value);
}

static void put_bytes(buffer *out, char key, const char *data, size_t size) {
    put_varint(out, key, size);
    buffer_append(out, data, size);
}

/* Frees `message`. */
static void put_message(buffer *out, char key, buffer *message) {
    put_bytes(out, key, buffer_text(message), message->size);
    out->failed |= message->failed;
    buffer_free(message);
}

/* Frees `body`, which becomes the event's field `key`. */
static void add_event(event_writer *writer, uint64_t step, char key, buffer *body) {
    buffer event = {0};
    uint64_t bits;
    memcpy(&bits, &writer->unix_s, sizeof bits);
    buffer_append_byte(&event, EVENT_WALL_TIME);
    buffer_append(&event, &(uint64_t){htole64(bits)}, sizeof bits);
    put_varint(&event, EVENT_STEP, step);
    put_message(&event, key, body);
    put_checked(&writer->file, &(uint64_t){htole64(event.size)}, sizeof(uint64_t));
    put_checked(&writer->file, buffer_text(&event), event.size);
    writer->file.failed |= event.failed;
    buffer_free(&event);
}

/* Adds each of `keys` that is a number in `row`, as GROUP/KEY. */
static void add_scalars(event_writer *writer, const char *group, uint64_t step, const json_t *row,
                        const char *const *keys) {
    for (; *keys; keys++) {
        float number = (float)json_get_double(row, *keys, NAN);
        if (isnan(number))
            continue;
        char tag[2 * TAG_BYTES];
        snprintf(tag, sizeof tag, "%s/%s", group, *keys);
        uint32_t bits;
        memcpy(&bits, &number, sizeof bits);
        buffer value = {0}, summary = {0};
        put_bytes(&value, VALUE_TAG, tag, strlen(tag));
        buffer_append_byte(&value, VALUE_FLOAT);
        buffer_append(&value, &(uint32_t){htole32(bits)}, sizeof bits);
        put_message(&summary, SUMMARY_VALUE, &value);
        add_event(writer, step, EVENT_SUMMARY, &summary);
        writer->scalars++;
    }
}

static void add_update(void *user, const json_t *line) {
    event_writer *writer = user;
    writer->unix_s += json_get_double(line, "avg_batch_cost", 0);
    add_scalars(writer, json_get_text(line, "stage", "train"), (uint64_t)json_get_integer(line, "step", 0),
                line,
                (const char *[]){"loss", "eval_loss", "learning_rate", "grad_norm", "ips", "peak_rss_mb",
                                 "reward_chosen", "reward_rejected", "reward_margin", "reward_accuracy",
                                 "eval_reward_chosen", "eval_reward_rejected", "eval_reward_margin",
                                 "eval_reward_accuracy", NULL});
}

/* The updates that lie behind a stage's adapter; 0 for any other name. */
static uint64_t steps_up_to(const json_t *summary, const char *name) {
    uint64_t steps = 0;
    size_t i;
    json_t *stage;
    json_array_foreach(json_object_get(summary, "stages"), i, stage) {
        steps += (uint64_t)json_get_integer(stage, "steps", 0);
        if (strcmp(json_get_text(stage, "name", ""), name) == 0)
            return steps;
    }
    return 0;
}

static void add_results(event_writer *writer, const json_t *summary) {
    char group[TAG_BYTES];
    size_t i;
    json_t *row;
    json_array_foreach(json_object_get(summary, "forgetting"), i, row) {
        snprintf(group, sizeof group, "forgetting/%s", json_get_text(row, "dataset", ""));
        add_scalars(writer, group, steps_up_to(summary, json_get_text(row, "after", "")), row,
                    (const char *[]){"loss", "accuracy", "exact_match", NULL});
    }
    json_array_foreach(json_object_get(summary, "validation"), i, row) {
        const char *target = json_get_text(row, "target", "");
        snprintf(group, sizeof group, "validation/%s/%s.%s", target, json_get_text(row, "split", ""),
                 json_get_text(row, "precision", ""));
        add_scalars(writer, group, steps_up_to(summary, target), row,
                    (const char *[]){"accuracy", "macro_f1", "loss", NULL});
    }
    json_array_foreach(json_object_get(summary, "evaluation"), i, row) {
        const char *target = json_get_text(row, "target", ""), *metric;
        json_t *metrics = json_object_get(row, "metrics"), *unused;
        snprintf(group, sizeof group, "evaluation/%s/%s.%s", target, json_get_text(row, "task", ""),
                 json_get_text(row, "precision", ""));
        json_object_foreach(metrics, metric, unused) {
            add_scalars(writer, group, steps_up_to(summary, target), metrics, (const char *[]){metric, NULL});
        }
    }
    json_array_foreach(json_object_get(summary, "sweep"), i, row) {
        snprintf(group, sizeof group, "sweep/%zu.%s.%s", i + 1, json_get_text(row, "workload", ""),
                 json_get_text(row, "precision", "any"));
        add_scalars(writer, group, 0, row,
                    (const char *[]){"median_s", "speedup_vs_fp32", "peak_rss_mb", "kl_to_fp32", NULL});
    }
}

drover_status tensorboard_write(const report_part *part, double start_unix_s, drover_error *err) {
    event_writer writer = {.unix_s = start_unix_s};
    buffer version = {0};
    buffer_append_text(&version, "brain.Event:2");
    add_event(&writer, 0, EVENT_FILE_VERSION, &version);
    part_each_line(part, "metrics.jsonl", add_update, &writer);
    add_results(&writer, part->summary);
    drover_status status =
        writer.scalars ? part_write(part, "tensorboard/events.out.tfevents.0.drover", &writer.file, err)
                       : DROVER_OK;
    buffer_free(&writer.file);
    return status;
}
