#include "worker/uplink.h"

#include "common/clock.h"
#include "common/log.h"

#define ATTACH_MS 1000
/* A coordinator that dies in a handshake, or a tunnel that leads nowhere yet, also looks like the wrong
 * server. */
#define WRONG_SERVER_PATIENCE_MS 30000

drover_status uplink_open(uplink *links, const char *join_path, uint64_t session, drover_error *err) {
    links->session = session;
    links->opened_ms = clock_now_ms();
    TRY(join_read(join_path, &links->join, err));
    if (links->join.role != KEY_ROLE_WORKER)
        return error_input(err, "%s is a client's join file; a worker needs worker.join", join_path);
    return transport_link_open(&links->join, &links->control, err);
}

void uplink_close(uplink *links) {
    transport_link_close(links->control);
    transport_link_close(links->bulk);
    buffer_free(&links->packed);
    arena_free(&links->received);
}

bool uplink_reload(uplink *links) {
    join_file join = links->join;
    transport_link *control;
    drover_error ignored;
    if (!join_renew(&join) || transport_link_open(&join, &control, &ignored) != DROVER_OK)
        return false;
    log_info("the key was refused; using the new one in %s", join.path);
    transport_link_close(links->control);
    transport_link_close(links->bulk);
    links->join = join;
    links->control = control;
    links->bulk = NULL;
    links->control_generation = links->bulk_generation = 0;
    return true;
}

void uplink_redial(uplink *links) {
    transport_link_redial(links->control);
    if (links->bulk)
        transport_link_redial(links->bulk);
}

size_t uplink_links(const uplink *links, transport_link *both[2]) {
    both[0] = links->control;
    both[1] = links->bulk;
    return links->bulk ? 2 : 1;
}

static uint64_t live_generation(const transport_link *link) {
    return link && transport_link_state(link) == TRANSPORT_CONNECTED ? transport_link_generation(link) : 0;
}

uplink_change uplink_poll(uplink *links, drover_error *err) {
    transport_state state = transport_link_state(links->control);
    bool hopeless =
        state == TRANSPORT_KEY_REFUSED || (state == TRANSPORT_WRONG_SERVER && !links->ever_connected &&
                                           clock_now_ms() - links->opened_ms > WRONG_SERVER_PATIENCE_MS);
    if (hopeless || (state > TRANSPORT_CONNECTED && state != links->logged_state)) {
        transport_link_explain(links->control, err);
        if (hopeless)
            return UPLINK_REFUSED;
        log_warning("%s; still trying", err->message);
    }
    links->logged_state = state;
    uint64_t generation = live_generation(links->control);
    if (generation == links->control_generation)
        return UPLINK_SAME;
    links->control_generation = generation;
    links->ever_connected = true;
    return generation != 0 ? UPLINK_CONNECTED : UPLINK_LOST;
}

const Drover__Envelope *uplink_receive(uplink *links) {
    transport_message frame;
    while (transport_link_receive(links->control, &frame) ||
           (links->bulk && transport_link_receive(links->bulk, &frame))) {
        drover_error err;
        arena_free(&links->received);
        const Drover__Envelope *message =
            codec_unpack(&drover__envelope__descriptor, frame.data, frame.size, &links->received, &err);
        if (message)
            return message;
        log_warning("cannot read a message from the coordinator, which may be a newer version: %s",
                    err.message);
    }
    return NULL;
}

static void send_on(uplink *links, transport_link *link, const Drover__Envelope *message) {
    buffer_resize(&links->packed, 0);
    codec_pack(&message->base, &links->packed);
    if (links->packed.failed)
        buffer_free(&links->packed);
    else if (transport_link_send(link, links->packed.data, links->packed.size) == TRANSPORT_TOO_LARGE)
        log_warning("a message of %zu bytes is too large to send", links->packed.size);
}

void uplink_send(uplink *links, const Drover__Envelope *message) {
    send_on(links, links->control, message);
}

static Drover__Envelope make_envelope(const uplink *links, uint64_t epoch, Drover__Envelope__BodyCase body) {
    Drover__Envelope message = DROVER__ENVELOPE__INIT;
    message.version = DROVER__PROTOCOL__PROTOCOL_VERSION;
    message.epoch = epoch;
    message.session = links->session;
    message.body_case = body;
    return message;
}

void uplink_attach(uplink *links, uint64_t epoch, const post *mail) {
    drover_error ignored; /* without it, relays share the agent's link */
    if (!links->bulk && transport_link_open(&links->join, &links->bulk, &ignored) != DROVER_OK)
        return;
    uint64_t generation = live_generation(links->bulk);
    if (epoch == 0 || generation == 0 ||
        (generation == links->bulk_generation && clock_now_ms() < links->attach_due_ms))
        return;
    links->bulk_generation = generation;
    links->attach_due_ms = clock_now_ms() + ATTACH_MS;
    Drover__Attach attach = DROVER__ATTACH__INIT;
    post_count(mail, &attach.linked, &attach.relayed);
    Drover__Envelope message = make_envelope(links, epoch, DROVER__ENVELOPE__BODY_ATTACH);
    message.attach = &attach;
    send_on(links, links->bulk, &message);
}

void uplink_relay(uplink *links, uint64_t epoch, const Drover__Relay *piece) {
    if (epoch == 0)
        return;
    Drover__Envelope message = make_envelope(links, epoch, DROVER__ENVELOPE__BODY_RELAY);
    message.relay = (Drover__Relay *)piece;
    send_on(links, live_generation(links->bulk) != 0 ? links->bulk : links->control, &message);
}
