#include "coordinator/aggregate/evaluation/merge.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "common/table.h"
#include "proto/codec.h"
#include "proto/requests.h"

/* ---- Logits to classes ---- */

/* Of a name in lower case. */
static uint32_t hash_name(const char *name) {
    uint32_t hash = 0;
    for (const unsigned char *c = (const unsigned char *)name; *c; c++)
        hash = table_hash_u64((uint64_t)hash << 8 | (uint8_t)tolower(*c));
    return hash;
}

/* `classes` finds the piece's classes by hash_name. False if memory runs out. */
static bool add_class(piece *p, table *classes, char *name) {
    p->class_names[p->class_count] = name;
    return table_add(classes, hash_name(name), (uint32_t)p->class_count++);
}

/* The class of this name, else the first that differs from it only in case, else the count of classes. */
static uint32_t find_class(const piece *p, const table *classes, const char *label) {
    for (size_t i = 0; i < p->task->n_label_aliases; i++)
        if (strcasecmp(p->task->label_aliases[i]->from, label) == 0)
            label = p->task->label_aliases[i]->to;
    uint32_t found = (uint32_t)p->class_count;
    for (table_search s = table_find(classes, hash_name(label)); table_next(&s);) {
        if (strcmp(p->class_names[s.item], label) == 0)
            return s.item;
        if (s.item < found && strcasecmp(p->class_names[s.item], label) == 0)
            found = s.item;
    }
    return found;
}

static int compare_places(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Orders the logits by class, and those of one class as the classifier has them. */
static drover_status order_logits(piece *p, char *const *labels, arena *memory, drover_error *err) {
    size_t count = p->answers.logit_count;
    p->class_names = ARENA_NEW(memory, char *, p->task->n_labels + count);
    p->logit_labels = ARENA_NEW(memory, char *, count);
    p->logit_classes = ARENA_NEW(memory, uint32_t, count);
    p->logit_sources = ARENA_NEW(memory, uint32_t, count);
    uint64_t *places = ARENA_NEW(memory, uint64_t, count); /* the class above the source */
    TRY(arena_status(memory, err));
    table classes = {0};
    bool sound = true;
    for (size_t i = 0; sound && i < p->task->n_labels; i++)
        sound = add_class(p, &classes, p->task->labels[i]);
    for (uint32_t source = 0; sound && source < count; source++) {
        uint32_t class = find_class(p, &classes, labels[source]);
        sound = class < p->class_count || add_class(p, &classes, labels[source]);
        places[source] = (uint64_t) class << 32 | source;
    }
    table_free(&classes);
    if (!sound)
        return error_memory(err);
    qsort(places, count, sizeof *places, compare_places);
    for (size_t i = 0; i < count; i++) {
        p->logit_classes[i] = (uint32_t)(places[i] >> 32);
        p->logit_sources[i] = (uint32_t)places[i];
        char *own = labels[p->logit_sources[i]], *class = p->class_names[p->logit_classes[i]];
        p->logit_labels[i] = strcasecmp(own, class) == 0 ? class : own;
    }
    return DROVER_OK;
}

/* Where each of the piece's logits stands in one shard's: the same everywhere, but for translated results. */
static bool find_sources(const piece *p, const Drover__Answers *answers, uint32_t *sources) {
    char *const *labels = requests_logit_labels(p->scoring->requests, answers);
    size_t count = p->answers.logit_count;
    for (size_t i = 0; labels && i < count; i++) {
        size_t tried = 0;
        for (sources[i] = p->logit_sources[i]; strcasecmp(labels[sources[i]], p->logit_labels[i]) != 0;) {
            if (++tried == count)
                return false;
            sources[i] = (uint32_t)((sources[i] + 1) % count);
        }
    }
    return labels != NULL;
}

/* ---- Shards ---- */

static bool same_bytes(ProtobufCBinaryData a, ProtobufCBinaryData b) {
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

static bool answers_its_job(const piece *p, const merge_shard *shard) {
    const Drover__Answers *answers = shard->answers;
    hash256 asked = codec_hash(&shard->job->base, CODEC_WITHOUT_INCIDENTAL);
    size_t count = answers->n_numbers;
    if (!same_bytes(answers->job_hash, (ProtobufCBinaryData){HASH_BYTES, asked.bytes}))
        return false;
    switch (p->scoring->requests->kind) {
    case DROVER__REQUEST_KIND__REQUEST_KIND_LOGITS:
        return answers->logit_count > 0 && answers->logit_count == p->answers.logit_count &&
               answers->n_logits == count * answers->logit_count &&
               answers->n_log_probs == answers->n_logits &&
               requests_logit_labels(p->scoring->requests, answers);
    case DROVER__REQUEST_KIND__REQUEST_KIND_REPLY:
        return answers->n_replies == count && answers->n_cut == count;
    default:
        return answers->n_loglikelihoods == count && answers->n_graded == count && answers->n_greedy == count;
    }
}

static drover_status reserve(piece *p, const merge_shard *first_shard, arena *memory, drover_error *err) {
    Drover__Answers *all = &p->answers;
    size_t count = all->n_numbers;
    switch (p->scoring->requests->kind) {
    case DROVER__REQUEST_KIND__REQUEST_KIND_LOGITS:
        all->n_logits = count * all->logit_count;
        all->logits = ARENA_NEW(memory, float, all->n_logits);
        all->log_probs = ARENA_NEW(memory, float, all->n_logits);
        TRY(order_logits(p, requests_logit_labels(p->scoring->requests, first_shard->answers), memory, err));
        break;
    case DROVER__REQUEST_KIND__REQUEST_KIND_REPLY:
        all->replies = ARENA_NEW(memory, char *, count);
        all->cut = ARENA_NEW(memory, protobuf_c_boolean, count);
        break;
    default:
        all->loglikelihoods = ARENA_NEW(memory, double, count);
        all->graded = ARENA_NEW(memory, uint32_t, count);
        all->greedy = ARENA_NEW(memory, protobuf_c_boolean, count);
        break;
    }
    return arena_status(memory, err);
}

static void place_answer(Drover__Answers *all, size_t to, const Drover__Answers *shard, size_t from,
                         const uint32_t *sources) {
    if (all->loglikelihoods) {
        all->loglikelihoods[to] = shard->loglikelihoods[from];
        all->graded[to] = shard->graded[from];
        all->greedy[to] = shard->greedy[from];
    }
    if (all->replies) {
        all->replies[to] = shard->replies[from];
        all->cut[to] = shard->cut[from];
    }
    for (size_t i = 0, width = all->logit_count; all->logits && i < width; i++) {
        all->logits[to * width + i] = shard->logits[from * width + sources[i]];
        all->log_probs[to * width + i] = shard->log_probs[from * width + sources[i]];
    }
}

static size_t row_of(const piece *p, size_t request) {
    size_t row = 0;
    while (p->first[row + 1] <= request)
        row++;
    return row;
}

static drover_status place_shard(piece *p, const Drover__Answers *shard, const uint32_t *sources,
                                 bool *placed, drover_error *err) {
    for (size_t i = 0; i < shard->n_numbers; i++) {
        uint32_t number = shard->numbers[i];
        if (number >= p->answers.n_numbers)
            return error_input(err, "a shard holds request %u, but the task has %zu", number,
                               p->answers.n_numbers);
        if (placed[number])
            return error_input(err, "row %zu was scored twice", row_of(p, number));
        placed[number] = true;
        place_answer(&p->answers, number, shard, i, sources);
    }
    return DROVER_OK;
}

static drover_status check_shards(const piece *p, const merge_shard *shards, size_t count,
                                  drover_error *err) {
    for (size_t i = 0; i < count; i++) {
        if (!answers_its_job(p, &shards[i]))
            return error_input(err, "shard %zu is foreign: it was scored for another job", i + 1);
        if (!same_bytes(shards[i].answers->parent_hash, shards[0].answers->parent_hash)) {
            return error_input(err, "shard %zu is foreign: it was scored with another adapter than shard 1",
                               i + 1);
        }
    }
    return DROVER_OK;
}

drover_status merge_shards(piece *p, const merge_shard *shards, size_t count, arena *memory,
                           drover_error *err) {
    const Drover__Scoring *scoring = p->scoring;
    if (!(p->first = ARENA_NEW(memory, size_t, p->row_count + 1)))
        return error_memory(err);
    for (size_t row = 0; row < p->row_count; row++)
        p->first[row + 1] = p->first[row] + (scoring->n_request_counts ? scoring->request_counts[row] : 1);
    p->answers = (Drover__Answers)DROVER__ANSWERS__INIT;
    p->answers.n_numbers = p->first[p->row_count];
    p->answers.logit_count = shards[0].answers->logit_count;
    TRY(check_shards(p, shards, count, err));

    bool *placed = ARENA_NEW(memory, bool, p->answers.n_numbers);
    TRY(reserve(p, &shards[0], memory, err));
    uint32_t *sources = ARENA_NEW(memory, uint32_t, p->answers.logits ? p->answers.logit_count : 0);
    TRY(arena_status(memory, err));
    for (size_t i = 0; i < count; i++) {
        if (p->answers.logits && !find_sources(p, shards[i].answers, sources))
            return error_input(err, "shard %zu is foreign: it has other labels than shard 1", i + 1);
        TRY(place_shard(p, shards[i].answers, sources, placed, err));
    }
    for (size_t i = 0; i < p->answers.n_numbers; i++)
        if (!placed[i])
            return error_input(err, "row %zu is missing: no shard scored it", row_of(p, i));
    return DROVER_OK;
}

drover_status merge_check_finite(const piece *p, drover_error *err) {
    const Drover__Answers *all = &p->answers;
    for (size_t i = 0; i < all->n_logits; i++)
        if (!isfinite(all->logits[i]))
            return error_input(err, "row %zu has a logit that is not finite",
                               row_of(p, i / all->logit_count));
    for (size_t i = 0; all->loglikelihoods && i < all->n_numbers; i++)
        if (!isfinite(all->loglikelihoods[i]))
            return error_input(err, "row %zu has a log-likelihood that is not finite", row_of(p, i));
    return DROVER_OK;
}
