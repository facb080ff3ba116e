/* The advice on sources, against a model of workers whose links have rates; and the windows' budget. */
#include "coordinator/server/swarms.h"

#include <math.h>

#include "coordinator/server/windows.h"
#include "tests/coordinator/server/harness.h"

enum { WORKERS = 12, COORDINATOR = WORKERS, TICK_MS = 20, TELL_MS = 500, MOST_MS = 3600000 };
#define RATE 1e6
#define SIZE 30e6
#define ALONE_S (SIZE / RATE)

typedef struct {
    swarm_worker worker;
    double up, down, have;
    int64_t start_ms, death_ms;
    int source;
    uint32_t generation;
} node;

static node nodes[WORKERS + 1];
static swarm_set set;
static int64_t now_ms;
static double coordinator_bytes;

static void set_up(void) {
    for (int i = 0; i <= WORKERS; i++)
        nodes[i] = (node){{(uint64_t)i, .card.key = {{(uint8_t)i}}},
                          RATE,
                          RATE,
                          .death_ms = MOST_MS,
                          .source = COORDINATOR};
    nodes[COORDINATOR].have = SIZE;
}

static void ask(node *n, Drover__SourceRequest__Trouble trouble) {
    Drover__Blob blob = DROVER__BLOB__INIT;
    blob.hash = (ProtobufCBinaryData){HASH_BYTES, (uint8_t[HASH_BYTES]){1}};
    blob.size = (uint64_t)SIZE;
    Drover__SourceRequest request = DROVER__SOURCE_REQUEST__INIT;
    request.blob = &blob;
    request.have = (uint64_t)n->have;
    request.generation = n->generation;
    request.trouble = trouble;
    request.source = peer_write(&nodes[n->source].worker.card).key;
    const swarm_worker *source = swarms_advise(&set, &n->worker, &request, now_ms, &n->generation);
    n->source = source ? (int)source->id : COORDINATOR;
}

static bool is_fetching(const node *n) {
    return n->have < SIZE && now_ms >= n->start_ms && now_ms < n->death_ms;
}

/* Returns when the last of the workers from `first` on had the blob. A source's fast takers share its rate.
 */
static double spread(int first) {
    for (now_ms = 0; now_ms < MOST_MS; now_ms += TICK_MS) {
        int takers[WORKERS + 1] = {0}, waiting = 0;
        for (node *n = nodes; n < nodes + WORKERS; n++) {
            if (is_fetching(n) && (now_ms - n->start_ms) % TELL_MS == 0)
                ask(n, DROVER__SOURCE_REQUEST__TROUBLE__NONE);
            takers[n->source] += is_fetching(n) && n->down == RATE;
            waiting += n >= nodes + first && n->have < SIZE && now_ms < n->death_ms;
        }
        if (!waiting)
            break;
        for (node *n = nodes; n < nodes + WORKERS; n++) {
            const node *from = &nodes[n->source];
            if (!is_fetching(n) || now_ms >= from->death_ms)
                continue;
            double bytes =
                fmax(0, fmin(from->have - n->have,
                             fmin(n->down, from->up / fmax(1, takers[n->source])) * TICK_MS / 1000));
            coordinator_bytes += n->source == COORDINATOR ? bytes : 0;
            if ((n->have += bytes) >= SIZE)
                ask(n, DROVER__SOURCE_REQUEST__TROUBLE__NONE);
        }
    }
    swarms_free(&set);
    return (double)now_ms / 1000;
}

TEST_LOOP(twelve_workers_cost_one_copy_and_little_more_than_its_time, 3) {
    set_up();
    int64_t apart_ms = (const int64_t[]){0, 700, 40000}[_i];
    for (int i = 0; i < WORKERS; i++)
        nodes[i].start_ms = i * apart_ms;
    ck_assert_double_lt(spread(0), 1.15 * ALONE_S + (double)(WORKERS * apart_ms) / 1000);
    ck_assert_double_lt(coordinator_bytes, (_i == 0 ? 1.1 : 2.1) * SIZE);
}

TEST_LOOP(a_slow_or_dead_worker_holds_up_the_others_only_briefly, 6) {
    set_up();
    int bad = _i < 3 ? 0 : 5;
    if (_i % 3 == 0)
        nodes[bad].down = RATE / 100;
    else if (_i % 3 == 1)
        nodes[bad].up = RATE / 100;
    else
        nodes[bad].death_ms = 10000;
    ck_assert_double_lt(spread(bad + 1), ALONE_S + 10);
    ck_assert_double_lt(coordinator_bytes, 2.1 * SIZE);
}

TEST(a_source_that_is_silent_or_lacks_the_blob_is_not_named_again) {
    set_up();
    nodes[0].have = nodes[1].have = SIZE;
    for (int i = 0; i < 3; i++)
        ask(&nodes[i], DROVER__SOURCE_REQUEST__TROUBLE__NONE);
    ck_assert_int_eq(nodes[2].source, 0);
    ask(&nodes[2], DROVER__SOURCE_REQUEST__TROUBLE__SILENT);
    ck_assert(nodes[2].source == 1 && nodes[0].worker.shunned_until_ms > now_ms);
    ask(&nodes[2], DROVER__SOURCE_REQUEST__TROUBLE__LACKING);
    ck_assert(nodes[2].source == COORDINATOR && nodes[1].worker.shunned_until_ms == 0);
    swarms_free(&set);
}

TEST(corruption_starts_one_new_generation_from_the_coordinator) {
    set_up();
    nodes[0].have = SIZE;
    for (int i = 0; i < 3; i++)
        ask(&nodes[i], DROVER__SOURCE_REQUEST__TROUBLE__NONE);
    ck_assert(nodes[1].source == 0 && nodes[2].source == 1);
    for (int i = 1; i < 3; i++)
        ask(&nodes[i], DROVER__SOURCE_REQUEST__TROUBLE__CORRUPT);
    ck_assert(nodes[1].source == COORDINATOR && nodes[2].source == 1);
    ck_assert(nodes[1].generation == 2 && nodes[2].generation == 2);
    swarms_free(&set);
}

TEST(windows_share_one_budget_whatever_the_number_of_transfers) {
    enum { MANY = 1000, CHUNK = 1 << 20 };
    window_budget budget = {0};
    ck_assert_uint_eq(windows_grant(&budget, 0, CHUNK, true, 0), WINDOW_MOST_BYTES);
    for (int round = 0; round < 3; round++) {
        uint64_t extra = 0;
        for (uint64_t i = 0; i < MANY; i++)
            windows_grant(&budget, i, CHUNK, true, round);
        for (uint64_t i = 0; i < MANY; i++)
            extra += windows_granted(&budget, i) - WINDOW_FREE_BYTES;
        ck_assert(extra <= WINDOW_BUDGET_BYTES && extra > WINDOW_BUDGET_BYTES / 2);
    }
    ck_assert_uint_eq(windows_granted(&budget, 0), windows_granted(&budget, MANY - 1));
    /* Their bytes may still be queued. */
    ck_assert_uint_lt(windows_grant(&budget, MANY, CHUNK, true, 2 * WINDOW_IDLE_MS), 2 * WINDOW_FREE_BYTES);
    ck_assert_uint_eq(windows_grant(&budget, MANY, CHUNK, true, 2 * WINDOW_HELD_MS), WINDOW_MOST_BYTES);
    windows_free(&budget);
}

/* ---- Through the service ---- */

static Drover__Envelope *say_hello(char worker, const char *host) {
    Drover__WorkerInfo info = DROVER__WORKER_INFO__INIT;
    info.name = info.host = (char[]){worker, 0};
    info.threads = 1;
    info.numerics = chain("")->numerics;
    peer_card card = {{{(uint8_t)worker}}, .port = (uint16_t)worker};
    Drover__Peer peer = peer_write(&card);
    peer.host = (char *)host;
    Drover__Hello hello = DROVER__HELLO__INIT;
    hello.info = &info;
    hello.peer = &peer;
    return send_as(worker, ENVELOPE(HELLO, hello, &hello));
}

static const Drover__Peer *find_source(char worker, Drover__Blob *blob) {
    Drover__SourceRequest request = DROVER__SOURCE_REQUEST__INIT;
    request.blob = blob;
    return send_as(worker, ENVELOPE(FIND_SOURCE, find_source, &request))->source->peer;
}

TEST(the_source_gets_a_pass_and_is_named_by_the_address_that_it_dials_from) {
    boot(false);
    ASSERT_REFUSED(say_hello('a', "node1"), INPUT, "a numeric address");
    rig.host = "::ffff:192.0.2.7";
    say_hello('a', "");
    say_hello('b', "");
    Drover__Blob *blob = put_blob("the model");
    ck_assert(!find_source('a', blob) && !find_source('z', blob) && !last_mail('a'));
    const Drover__Peer *source = find_source('b', blob);
    ck_assert(source->port == 'a' && source->key.data[0] == 'a' && strcmp(source->host, "192.0.2.7") == 0);
    const Drover__Envelope *pass = last_mail('a');
    ck_assert(pass->body_case == DROVER__ENVELOPE__BODY_PASS && pass->pass->key.data[0] == 'b');
    ck_assert_mem_eq(pass->pass->blob->hash.data, blob->hash.data, HASH_BYTES);
}

TEST(the_members_of_a_team_learn_each_others_keys) {
    boot(false);
    submit(chain("H"));
    uint64_t leader = assignment_in(say_hello('a', "192.0.2.1"))->attempt;
    const Drover__Team *teams[2] = {say_hello('b', "192.0.2.2")->orders->teams[0]};
    teams[1] = last_mail('a')->orders->teams[0];
    for (int i = 0; i < 2; i++) {
        ck_assert(teams[i]->leader == leader && teams[i]->n_contacts == 1);
        ck_assert(teams[i]->contacts[0]->attempt == teams[!i]->member &&
                  teams[i]->contacts[0]->peer->key.data[0] == 'a' + i);
    }
}
