/* Who may say what: roles, versions, malformed messages, relays and keys. */
#include "coordinator/server/keyring.h"
#include "tests/coordinator/server/harness.h"

enum { OURS = DROVER__PROTOCOL__PROTOCOL_VERSION };

/* An envelope of that version whose body is an empty message in that field. */
static Drover__Envelope *send_empty(key_role role, uint8_t version, unsigned field) {
    unsigned tag = field << 3 | 2;
    const uint8_t bytes[] = {0x08, version, 0x10, 77, (uint8_t)(tag | 0x80), (uint8_t)(tag >> 7), 0};
    return send_bytes('a', role, bytes, sizeof bytes);
}

TEST(each_request_is_open_to_its_own_role_alone) {
    boot(false);
    for (unsigned field = DROVER__ENVELOPE__BODY_SUBMIT; field <= DROVER__ENVELOPE__BODY_HISTORY;
         field += 2) {
        ASSERT_REFUSED(send_empty(KEY_ROLE_WORKER, OURS, field), KEY,
                       "a worker's key may not do this: use client.join");
    }
    ASSERT_REFUSED(send_empty(KEY_ROLE_WORKER, OURS, DROVER__ENVELOPE__BODY_RETRY), KEY, "client.join");
    const unsigned workers_only[] = {DROVER__ENVELOPE__BODY_HELLO, DROVER__ENVELOPE__BODY_REPORT,
                                     DROVER__ENVELOPE__BODY_ATTACH, DROVER__ENVELOPE__BODY_RELAY,
                                     DROVER__ENVELOPE__BODY_FIND_SOURCE};
    for (size_t i = 0; i < ARRAY_COUNT(workers_only); i++)
        ASSERT_REFUSED(send_empty(KEY_ROLE_CLIENT, OURS, workers_only[i]), KEY, "worker.join");
    ASSERT_REFUSED(send_empty(KEY_ROLE_NONE, OURS, DROVER__ENVELOPE__BODY_BLOB_GET), KEY, "revoked");
}

TEST(another_version_is_told_so_even_if_its_message_cannot_be_read) {
    boot(false);
    const Drover__Envelope *reply = send_empty(KEY_ROLE_WORKER, 1, DROVER__ENVELOPE__BODY_HELLO);
    ASSERT_REFUSED(reply, VERSION, "version 2, and this program version 1: upgrade Drover on this machine");
    ck_assert_uint_eq(reply->request, 77);
    const uint8_t hello_as_a_number[] = {0x08, 3, 0x50, 1};
    ASSERT_REFUSED(send_bytes('a', KEY_ROLE_WORKER, hello_as_a_number, 4), VERSION,
                   "version 3: upgrade Drover on the coordinator's");
    ASSERT_REFUSED(send_bytes('a', KEY_ROLE_WORKER, "\xff\xff", 2), INPUT, "malformed");
}

TEST(an_empty_message_of_any_kind_is_harmless) {
    boot(false);
    size_t refusals = 0;
    for (unsigned field = 5; field < 60; field++) {
        for (int role = KEY_ROLE_WORKER; role <= KEY_ROLE_CLIENT; role++) {
            const Drover__Envelope *reply = send_empty((key_role)role, OURS, field);
            refusals += reply && reply->body_case == DROVER__ENVELOPE__BODY_REFUSAL;
        }
    }
    /* All but status, workers, gc, history and either role's two bundles, which need no field, and attach and
     * relay, which get no answer. */
    ck_assert_uint_eq(refusals, 2 * 55 - 10);
}

static void relay(char from_worker, uint64_t from, uint64_t to) {
    Drover__Relay message = DROVER__RELAY__INIT;
    message.from = from;
    message.to = to;
    message.payload = (ProtobufCBinaryData){3, (uint8_t *)"abc"};
    ck_assert_ptr_null(send_as(from_worker, ENVELOPE(RELAY, relay, &message)));
}

TEST(relays_pass_only_within_a_live_team) {
    boot(false);
    submit(chain("H"));
    submit(chain("x"));
    const Drover__Assignment *leader = join('a', 2);
    const Drover__Assignment *outsider = join('c', 2);
    const Drover__Assignment *helper = join('b', 2);
    ck_assert_uint_eq(helper->leader, leader->attempt);
    ck_assert_uint_eq(last_mail('a')->orders->teams[0]->helpers[0], helper->attempt);

    relay('b', helper->attempt, leader->attempt);
    ck_assert_mem_eq(last_mail('a')->relay->payload.data, "abc", 3);
    Drover__Attach attach = DROVER__ATTACH__INIT;
    Drover__Envelope *on_bulk_link = ENVELOPE(ATTACH, attach, &attach);
    on_bulk_link->session = 'b';
    send_as('B', on_bulk_link);
    relay('a', leader->attempt, helper->attempt);
    ck_assert(last_mail('B') && !last_mail('b'));

    relay('a', leader->attempt, outsider->attempt);
    ck_assert_ptr_null(last_mail('c'));
    relay('c', outsider->attempt, leader->attempt);
    relay('c', helper->attempt, leader->attempt);
    ck_assert_ptr_null(last_mail('a'));

    submit(chain("y"));
    ck_assert_uint_eq(last_mail('a')->orders->teams[0]->n_helpers, 0);
    relay('b', helper->attempt, leader->attempt);
    ck_assert_ptr_null(last_mail('a'));
}

TEST(a_leaders_helpers_are_the_captains_of_the_other_teams) {
    boot(false);
    submit(chain("T"));
    for (const char *worker = "abcd"; *worker; worker++)
        join(*worker, 2);
    const Drover__Team *team = last_mail('a')->orders->teams[0];
    ck_assert_uint_eq(team->n_contacts, 3);
    ck_assert_uint_eq(team->n_helpers, 1);
    ck_assert_uint_eq(team->helpers[0], team->leader + 2);
}

static keyring ring_at(int64_t later_ms) {
    keyring ring;
    ASSERT_OK(keyring_read(rig.store, rig.time.unix_ms + later_ms, &ring, &test_err));
    return ring;
}

static bool admits(keyring ring, const keyring *holder, key_role role) {
    for (size_t i = 0; i < ring.grant_count; i++)
        if (key_equal(&ring.grants[i].public_key, &holder->pairs[role].public_key))
            return ring.grants[i].role == role;
    return false;
}

static void rotate_workers(uint64_t token, uint32_t grace_s) {
    Drover__RotateRequest request = DROVER__ROTATE_REQUEST__INIT;
    request.token = token;
    request.workers = true;
    request.grace_s = grace_s;
    ck_assert_str_eq(send_as(CLIENT, ENVELOPE(ROTATE, rotate, &request))->rotate_reply->join_files[0],
                     "state/worker.join");
}

TEST(a_rotated_key_works_for_its_grace_and_no_longer) {
    boot(false);
    keyring first = ring_at(0);
    ck_assert(!admits(first, &first, KEY_ROLE_NONE));
    rotate_workers(1, 60);
    rotate_workers(1, 60);
    ck_assert_uint_eq(rig.key_changes, 1);
    keyring second = ring_at(0);
    ck_assert_int_eq(second.stale_unix_ms, rig.time.unix_ms + 60000);
    ck_assert(admits(ring_at(59999), &first, KEY_ROLE_WORKER));
    ck_assert(!admits(ring_at(60000), &first, KEY_ROLE_WORKER));
    ck_assert(admits(ring_at(60000), &second, KEY_ROLE_WORKER));

    rotate_workers(2, 0);
    ck_assert(!admits(ring_at(-5000), &first, KEY_ROLE_WORKER));
    ck_assert(!admits(ring_at(-5000), &second, KEY_ROLE_WORKER));
    ck_assert(admits(ring_at(0), &first, KEY_ROLE_CLIENT));
}

TEST(many_rotations_never_crowd_out_a_current_key) {
    boot(false);
    keyring first = ring_at(0);
    for (uint64_t token = 1; token <= TRANSPORT_MAX_GRANTS + 2; token++)
        rotate_workers(token, 60);
    keyring last = ring_at(0);
    ck_assert(admits(last, &last, KEY_ROLE_WORKER) && admits(last, &first, KEY_ROLE_CLIENT));
}
