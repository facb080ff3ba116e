#include "worker/peers/post.h"

#include <stdlib.h>
#include <string.h>

#include "common/buffer.h"

#define LEAST_WINDOW_BYTES ((uint64_t)DROVER__BLOB_LIMITS__FREE_WINDOW_BYTES)
#define MOST_WINDOW_BYTES ((uint64_t)4 << 20)
#define PIECE_BYTES ((uint64_t)257 << 10) /* An executor's piece with its head. */
/* The window widens while receipts take less than the first, and narrows when one takes more than the second:
 * so on a slow link, too, silence means trouble. */
#define QUICK_MS 250
#define SLOW_MS 500
/* The relay is the last resort, so it is tried for ever, with a patience that doubles. */
#define FIRST_RELAY_PATIENCE_MS 1000
#define MOST_RELAY_PATIENCE_MS 8000
#define GRANT_MS 1000
/* Over a link, small pieces share a receipt. */
#define RECEIPT_DELAY_MS 20
#define RECEIPT_BYTES (LEAST_WINDOW_BYTES / 2)
#define DIAL_POLL_MS 20
/* A job may learn of a member before its worker does, so one that no team names is not given up at once. */
#define ABSENT_MS 5000
#define NEVER INT64_MAX

/* Bytes that several streams may share. */
typedef struct {
    size_t users, size;
    uint64_t from;
    uint8_t bytes[];
} parcel;

typedef struct {
    buffer items; /* parcel * */
    size_t first;
} parcel_queue;

/* The two streams between an attempt and one other. */
typedef struct {
    uint64_t other;
    peer_card peer;    /* as the last team gave it */
    int64_t absent_ms; /* since when teams have not named it, or NEVER */

    /* Going out: start <= confirmed <= sent <= written, where `start` is the offset of the first parcel. */
    parcel_queue unconfirmed;
    uint64_t start, confirmed, sent, written;
    uint64_t connection; /* that carries what is in flight; POST_NO_LINK is the relay */
    bool travelled;      /* some of it has left this worker */
    uint64_t window, granted;
    int64_t moved_ms; /* when the last receipt came, or else the flight began */
    int64_t granted_ms, relay_patience_ms;
    uint64_t timed; /* the offset whose receipt is being timed, or 0 */
    int64_t timed_ms;

    /* Coming in */
    uint64_t received, receipted;
    post_way way_back;
    int64_t receipt_due_ms;
} exchange;

typedef struct {
    uint64_t attempt;
    buffer exchanges;
    parcel_queue inbox;
} box;

struct post {
    post_carrier carrier;
    buffer boxes;
    parcel *lent;
};

static uint64_t least(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

/* ---- Parcels ---- */

static parcel *parcel_make(uint64_t from, ProtobufCBinaryData head, ProtobufCBinaryData data) {
    parcel *made = malloc(sizeof *made + head.len + data.len);
    if (!made)
        return NULL;
    *made = (parcel){.users = 1, .size = head.len + data.len, .from = from};
    if (head.len)
        memcpy(made->bytes, head.data, head.len);
    if (data.len)
        memcpy(made->bytes + head.len, data.data, data.len);
    return made;
}

static void parcel_drop(parcel *item) {
    if (item && --item->users == 0)
        free(item);
}

static size_t queue_length(const parcel_queue *queue) {
    return BUFFER_COUNT(&queue->items, parcel *) - queue->first;
}

static parcel *queue_at(const parcel_queue *queue, size_t index) {
    return BUFFER_ITEMS(&queue->items, parcel *)[queue->first + index];
}

static bool queue_push(parcel_queue *queue, parcel *item) {
    buffer_append(&queue->items, (const void *)&item, sizeof item);
    item->users += !queue->items.failed;
    return !queue->items.failed;
}

/* The caller drops it. */
static parcel *queue_pop(parcel_queue *queue) {
    parcel *item = queue_at(queue, 0);
    queue->first++;
    size_t left = queue_length(queue);
    if (left <= queue->first) {
        memmove(queue->items.data, queue->items.data + queue->first * sizeof item, left * sizeof item);
        buffer_resize(&queue->items, left * sizeof item);
        queue->first = 0;
    }
    return item;
}

static void queue_free(parcel_queue *queue) {
    for (size_t i = 0; i < queue_length(queue); i++)
        parcel_drop(queue_at(queue, i));
    buffer_free(&queue->items);
}

/* ---- Addresses ---- */

static box *find_box(const post *self, uint64_t attempt) {
    BUFFER_EACH (box, b, &self->boxes)
        if (b->attempt == attempt)
            return b;
    return NULL;
}

static exchange *find_exchange(const box *b, uint64_t other) {
    BUFFER_EACH (exchange, e, &b->exchanges)
        if (e->other == other)
            return e;
    return NULL;
}

/* NULL when out of memory. It lasts until the box has another. */
static exchange *need_exchange(box *b, uint64_t other) {
    exchange *e = find_exchange(b, other);
    if (!e && (e = BUFFER_PUSH(&b->exchanges, exchange)))
        *e = (exchange){.other = other,
                        .absent_ms = NEVER,
                        .window = LEAST_WINDOW_BYTES,
                        .relay_patience_ms = FIRST_RELAY_PATIENCE_MS,
                        .receipt_due_ms = NEVER};
    return e;
}

post *post_create(const post_carrier *carrier) {
    post *self = calloc(1, sizeof *self);
    if (self)
        self->carrier = *carrier;
    return self;
}

void post_destroy(post *self) {
    if (!self)
        return;
    while (self->boxes.size > 0)
        post_close(self, BUFFER_ITEMS(&self->boxes, box)->attempt);
    buffer_free(&self->boxes);
    parcel_drop(self->lent);
    free(self);
}

bool post_open(post *self, uint64_t attempt) {
    buffer_append(&self->boxes, &(box){.attempt = attempt}, sizeof(box));
    return !self->boxes.failed;
}

void post_close(post *self, uint64_t attempt) {
    box *b = find_box(self, attempt);
    if (!b)
        return;
    BUFFER_EACH (exchange, e, &b->exchanges)
        queue_free(&e->unconfirmed);
    buffer_free(&b->exchanges);
    queue_free(&b->inbox);
    BUFFER_REMOVE(&self->boxes, b);
}

static bool is_named(const Drover__Team *team, uint64_t attempt) {
    for (size_t i = 0; i < team->n_contacts; i++)
        if (team->contacts[i]->attempt == attempt)
            return true;
    return false;
}

bool post_set_team(post *self, const Drover__Team *team, int64_t now_ms) {
    box *b = find_box(self, team->member);
    if (!b)
        return true;
    for (size_t i = BUFFER_COUNT(&b->exchanges, exchange); i-- > 0;) {
        exchange *e = &BUFFER_ITEMS(&b->exchanges, exchange)[i];
        if (is_named(team, e->other))
            continue;
        e->peer.port = 0;
        e->absent_ms = e->absent_ms == NEVER ? now_ms : e->absent_ms;
        if (now_ms - e->absent_ms >= ABSENT_MS) {
            queue_free(&e->unconfirmed);
            BUFFER_REMOVE(&b->exchanges, e);
        }
    }
    for (size_t i = 0; i < team->n_contacts; i++) {
        exchange *e = need_exchange(b, team->contacts[i]->attempt);
        if (!e)
            return false;
        e->absent_ms = NEVER;
        peer_read(team->contacts[i]->peer, &e->peer);
    }
    return true;
}

static bool has_key(const exchange *e, const curve_key *key) {
    return e && e->peer.port && memcmp(e->peer.key.bytes, key->bytes, KEY_BYTES) == 0;
}

bool post_knows(const post *self, const curve_key *key) {
    BUFFER_EACH (box, b, &self->boxes)
        BUFFER_EACH (exchange, e, &b->exchanges)
            if (has_key(e, key))
                return true;
    return false;
}

void post_count(const post *self, uint32_t *linked, uint32_t *relayed) {
    *linked = *relayed = 0;
    BUFFER_EACH (box, b, &self->boxes)
        BUFFER_EACH (exchange, e, &b->exchanges)
            if (e->travelled && e->absent_ms == NEVER && !find_box(self, e->other))
                ++*(e->connection == POST_NO_LINK ? relayed : linked);
}

/* ---- The executors' side ---- */

static bool write_to(post *self, box *b, uint64_t to, parcel *item) {
    exchange *e = to == b->attempt ? NULL : need_exchange(b, to);
    if (!e)
        return false;
    /* It must not overtake what was written before its neighbour started. */
    box *neighbour = e->confirmed == e->written ? find_box(self, to) : NULL;
    e->written += item->size;
    if (!neighbour)
        return queue_push(&e->unconfirmed, item);
    exchange *far = need_exchange(neighbour, b->attempt);
    if (far)
        far->received = far->receipted = e->start = e->confirmed = e->sent = e->written;
    return far && queue_push(&neighbour->inbox, item);
}

bool post_write(post *self, uint64_t attempt, const Drover__Mail *mail) {
    box *b = find_box(self, attempt);
    parcel *item = b ? parcel_make(attempt, mail->head, mail->data) : NULL;
    bool written = item != NULL;
    for (size_t i = 0; written && item->size > 0 && i < mail->n_to; i++)
        written = write_to(self, b, mail->to[i], item);
    parcel_drop(item);
    return written;
}

bool post_read(post *self, uint64_t attempt, Drover__Mail *mail) {
    box *b = find_box(self, attempt);
    parcel_drop(self->lent);
    self->lent = b && queue_length(&b->inbox) > 0 ? queue_pop(&b->inbox) : NULL;
    if (self->lent) {
        mail->from = self->lent->from;
        mail->data = (ProtobufCBinaryData){self->lent->size, self->lent->bytes};
    }
    return self->lent != NULL;
}

/* ---- Receiving ---- */

static void take_receipt(exchange *e, const post_way *way, const Drover__Relay *receipt, int64_t now_ms) {
    if (way->kind == POST_RELAY) {
        e->granted = receipt->window;
        e->granted_ms = now_ms;
    }
    if (receipt->offset <= e->confirmed || receipt->offset > e->written)
        return;
    bool slow = e->timed && now_ms - e->timed_ms > SLOW_MS;
    if (e->timed && now_ms - e->timed_ms < QUICK_MS)
        e->window = least(e->window + receipt->offset - e->confirmed, MOST_WINDOW_BYTES);
    if (receipt->offset >= e->timed) {
        e->window = slow && e->window > 2 * LEAST_WINDOW_BYTES ? e->window / 2 : e->window;
        e->timed = 0;
    }
    e->confirmed = receipt->offset;
    e->sent = e->sent > e->confirmed ? e->sent : e->confirmed;
    e->moved_ms = now_ms;
    e->relay_patience_ms = FIRST_RELAY_PATIENCE_MS;
    while (queue_length(&e->unconfirmed) > 0 &&
           e->start + queue_at(&e->unconfirmed, 0)->size <= e->confirmed) {
        parcel *done = queue_pop(&e->unconfirmed);
        e->start += done->size;
        parcel_drop(done);
    }
}

/* Keeps the part that comes next in the stream. After a gap there is none, and the sender will go back. */
static void take_piece(box *b, exchange *e, const post_way *way, const Drover__Relay *piece, int64_t now_ms) {
    uint64_t known = e->received - piece->offset;
    if (piece->offset <= e->received && known < piece->payload.len) {
        ProtobufCBinaryData rest = {piece->payload.len - known, piece->payload.data + known};
        parcel *item = parcel_make(piece->from, (ProtobufCBinaryData){0}, rest);
        e->received += item && queue_push(&b->inbox, item) ? rest.len : 0;
        parcel_drop(item);
    }
    e->way_back = *way;
    if (way->kind == POST_RELAY || e->received - e->receipted >= RECEIPT_BYTES)
        e->receipt_due_ms = now_ms;
    else if (e->receipt_due_ms == NEVER)
        e->receipt_due_ms = now_ms + RECEIPT_DELAY_MS;
}

void post_take(post *self, const post_way *way, const Drover__Relay *piece, int64_t now_ms) {
    box *b = find_box(self, piece->to);
    if (!b || (way->kind != POST_RELAY && !has_key(find_exchange(b, piece->from), &way->key)))
        return;
    exchange *e = need_exchange(b, piece->from);
    if (e && piece->payload.len > 0)
        take_piece(b, e, way, piece, now_ms);
    else if (e)
        take_receipt(e, way, piece, now_ms);
}

/* ---- Sending ---- */

static void send_piece(const post *self, const box *b, const exchange *e, const post_way *way,
                       uint64_t offset, ProtobufCBinaryData payload) {
    Drover__Relay piece = DROVER__RELAY__INIT;
    piece.from = b->attempt;
    piece.to = e->other;
    piece.offset = offset;
    piece.payload = payload;
    self->carrier.send(self->carrier.user, way, &piece);
}

static void fill_window(const post *self, const box *b, exchange *e, int64_t now_ms) {
    post_way way = {e->connection == POST_NO_LINK ? POST_RELAY : POST_DIALLED, .key = e->peer.key};
    bool granted = now_ms - e->granted_ms < GRANT_MS && e->granted > LEAST_WINDOW_BYTES;
    uint64_t window = way.kind == POST_DIALLED ? e->window
                      : granted                ? least(e->window, e->granted)
                                               : LEAST_WINDOW_BYTES;
    if (e->sent == e->confirmed)
        e->moved_ms = now_ms;
    for (uint64_t index = 0, start = e->start; e->sent < e->written;) {
        parcel *item = queue_at(&e->unconfirmed, index);
        if (e->sent >= start + item->size) {
            start += item->size;
            index++;
            continue;
        }
        uint64_t size = least(start + item->size - e->sent, least(window / 4, PIECE_BYTES));
        if (e->sent + size - e->confirmed > window)
            break;
        send_piece(self, b, e, &way, e->sent, (ProtobufCBinaryData){size, item->bytes + (e->sent - start)});
        e->sent += size;
        e->travelled = true;
        if (!e->timed) {
            e->timed = e->sent;
            e->timed_ms = now_ms;
        }
    }
}

static int64_t overdue_ms(const exchange *e) {
    return e->moved_ms + (e->connection == POST_NO_LINK ? e->relay_patience_ms : POST_LINK_PATIENCE_MS);
}

static void go_back(exchange *e) {
    e->sent = e->confirmed;
    e->window = LEAST_WINDOW_BYTES;
    e->timed = 0;
}

/* Returns when it is next due. */
static int64_t send_stream(const post *self, const box *b, exchange *e, int64_t now_ms) {
    const post_carrier *carrier = &self->carrier;
    if (e->sent > e->confirmed && now_ms >= overdue_ms(e)) {
        if (e->connection != POST_NO_LINK)
            carrier->stalled(carrier->user, &e->peer);
        else if (e->relay_patience_ms < MOST_RELAY_PATIENCE_MS)
            e->relay_patience_ms *= 2;
        go_back(e);
    }
    bool may_link = e->peer.port && !find_box(self, e->other);
    uint64_t best = may_link ? carrier->connection(carrier->user, &e->peer) : POST_NO_LINK;
    if (best != e->connection && e->connection != POST_NO_LINK)
        go_back(e);
    /* A new link waits for what is still in the relay, which it would overtake. */
    if (e->sent == e->confirmed && best != POST_DIALLING)
        e->connection = best;
    if (e->connection == best)
        fill_window(self, b, e, now_ms);
    return e->sent > e->confirmed ? overdue_ms(e) : now_ms + DIAL_POLL_MS;
}

int64_t post_advance(post *self, int64_t now_ms) {
    int64_t next_ms = NEVER;
    BUFFER_EACH (box, b, &self->boxes) {
        BUFFER_EACH (exchange, e, &b->exchanges) {
            int64_t due_ms = e->confirmed < e->written ? send_stream(self, b, e, now_ms) : NEVER;
            if (now_ms >= e->receipt_due_ms) {
                send_piece(self, b, e, &e->way_back, e->received, (ProtobufCBinaryData){0});
                e->receipted = e->received;
                e->receipt_due_ms = NEVER;
            }
            due_ms = e->receipt_due_ms < due_ms ? e->receipt_due_ms : due_ms;
            next_ms = due_ms < next_ms ? due_ms : next_ms;
        }
    }
    return next_ms;
}
