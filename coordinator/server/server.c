#include "coordinator/server/server.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/log.h"
#include "common/random.h"
#include "coordinator/server/http.h"
#include "coordinator/server/keyring.h"
#include "coordinator/server/state_folder.h"
#include "coordinator/server/task_pool.h"

/* A batch shares one commit. These bound how long its first message waits for an answer. */
#define BATCH_MESSAGES 1024
#define BATCH_MS 10

#define LONGEST_WAIT_MS 1000

struct server {
    server_options options;
    state_folder folder;
    net_address address;
    int signal_fd;
    keyring keys;
    transport_server *transport;
    task_pool *pool;
    service *service;
    http_server *http; /* may be NULL */
    int64_t deadline_ms;
    int64_t last_turn_ms; /* on the real clock */
    int64_t stalled_ms;
};

/* Before any thread starts, so that all of them inherit the mask. */
static drover_status watch_signals(server *self, drover_error *err) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    if (self->options.local)
        signal(SIGINT, SIG_IGN);
    else
        sigaddset(&signals, SIGINT);
    signal(SIGPIPE, SIG_IGN);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    self->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (self->signal_fd < 0)
        return error_errno(err, "cannot watch for signals");
    pid_t parent = getppid();
    if (self->options.exit_with_parent && (prctl(PR_SET_PDEATHSIG, SIGTERM) != 0 || getppid() != parent))
        return error_set(err, DROVER_ERROR_INTERRUPTED, "the coordinator's parent has gone");
    return DROVER_OK;
}

/* `drover run` would take the cluster's address, and its workers' leases. */
static drover_status refuse_a_clusters_runs(server *self, drover_error *err) {
    arena memory = {0};
    size_t count;
    const store_run *runs = store_read_runs(self->folder.store, 0, &memory, &count);
    drover_status status = DROVER_OK;
    for (size_t i = 0; i < count && status == DROVER_OK; i++) {
        if (runs[i].origin == STORE_FROM_SUBMIT) {
            status = error_input(err,
                                 "%s is a cluster's state folder, whose run %llu has not ended: start its "
                                 "coordinator and use drover submit, or choose another --state",
                                 self->options.state_dir, (unsigned long long)runs[i].id);
        }
    }
    arena_free(&memory);
    return status;
}

static drover_status open_state(server *self, drover_error *err) {
    TRY(state_folder_open(&self->folder, self->options.state_dir, false, err));
    if (self->options.local)
        TRY(refuse_a_clusters_runs(self, err));
    return keyring_read(self->folder.store, clock_unix_ms(), &self->keys, err);
}

static drover_status choose_advertised_host(server *self, drover_error *err) {
    const char *host = self->options.advertise;
    self->address = self->options.listen;
    if (host) {
        char text[ADDRESS_TEXT_BYTES + 2];
        snprintf(text, sizeof text, strchr(host, ':') && host[0] != '[' ? "[%s]:1" : "%s:1", host);
        bool has_port = strchr(host, ':') && strchr(host, ':') == strrchr(host, ':');
        if (has_port || address_parse(text, &self->address, err) != DROVER_OK ||
            address_is_wildcard(&self->address)) {
            return error_input(
                err, "--advertise needs a host that workers can dial, without a port, not \"%s\"", host);
        }
    } else if (address_is_wildcard(&self->address) &&
               gethostname(self->address.host, sizeof self->address.host - 1) != 0) {
        return error_errno(err, "cannot find this machine's name; use --advertise");
    }
    return DROVER_OK;
}

static drover_status start_listening(server *self, drover_error *err) {
    const key_pair *keys = &self->keys.pairs[KEY_ROLE_NONE];
    net_address listen = self->options.listen;
    uint16_t kept_port = listen.port ? 0 : (uint16_t)store_read_setting(self->folder.store, "port");
    if (kept_port)
        listen.port = kept_port;
    drover_status status = transport_server_open(&listen, keys, &self->transport, err);
    if (status != DROVER_OK && kept_port) {
        if (!self->options.local && !self->folder.restored) {
            return error_wrap(err, "the join files name port %u, and another --listen port would void them",
                              kept_port);
        }
        status = transport_server_open(&self->options.listen, keys, &self->transport, err);
    }
    TRY(status);
    self->address.port = transport_server_port(self->transport);
    store_write_setting(self->folder.store, "port", self->address.port);
    return DROVER_OK;
}

static drover_status admit_keys(server *self, drover_error *err) {
    TRY(keyring_read(self->folder.store, clock_unix_ms(), &self->keys, err));
    transport_server_allow(self->transport, self->keys.grants, self->keys.grant_count);
    return DROVER_OK;
}

static drover_status publish_keys(void *user, drover_error *err) {
    server *self = user;
    TRY(admit_keys(self, err));
    return keyring_write_join_files(&self->keys, self->folder.path, &self->address, err);
}

static void send_message(void *user, const transport_peer *peer, const void *data, size_t size) {
    const server *self = user;
    /* Whoever needs a dropped message asks again. */
    if (transport_server_send(self->transport, peer, data, size) == TRANSPORT_TOO_LARGE)
        log_warning("a message of %zu bytes is too large to send", size);
}

static void start_task(void *user, service_task *task) {
    task_pool_start(((server *)user)->pool, task);
}

/* Time in which the coordinator itself was frozen or busy is left out, or every lease would expire at once.
 */
static service_time read_clocks(server *self) {
    int64_t real_ms = clock_now_ms();
    int64_t longest_ms = LONGEST_WAIT_MS + self->options.lease_ms / 4;
    if (self->last_turn_ms && real_ms - self->last_turn_ms > longest_ms)
        self->stalled_ms += real_ms - self->last_turn_ms;
    self->last_turn_ms = real_ms;
    return (service_time){real_ms - self->stalled_ms, clock_unix_ms()};
}

static drover_status start(server *self, drover_error *err) {
    TRY(choose_advertised_host(self, err));
    TRY(watch_signals(self, err));
    TRY(open_state(self, err));
    TRY(start_listening(self, err));
    TRY(task_pool_open(&self->pool, err));
    service_options options = {.store = self->folder.store,
                               .blobs = &self->folder.blobs,
                               .state_dir = self->folder.path,
                               .lease_ms = self->options.lease_ms,
                               .local = self->options.local,
                               .user = self,
                               .send = send_message,
                               .start_task = start_task,
                               .keys_changed = publish_keys,
                               .plan = plan_make,
                               .aggregate = aggregate_run};
    random_secret(&options.random, sizeof options.random);
    TRY(service_open(&options, read_clocks(self), &self->service, err));
    TRY(service_end(self->service, &self->deadline_ms, err));
    if (self->options.http)
        TRY(http_open(self->options.http, self->folder.path, self->service, &self->http, err));
    TRY(publish_keys(self, err));
    return state_folder_settle(&self->folder, !self->options.local, err);
}

drover_status server_open(const server_options *options, server **opened, drover_error *err) {
    server *self = calloc(1, sizeof *self);
    if (!self)
        return error_memory(err);
    self->options = *options;
    self->options.lease_ms = options->lease_ms ? options->lease_ms : SERVICE_DEFAULT_LEASE_MS;
    self->folder.lock_fd = self->signal_fd = -1;
    drover_status status = start(self, err);
    if (status != DROVER_OK) {
        server_close(self);
        return status;
    }
    *opened = self;
    return DROVER_OK;
}

void server_close(server *self) {
    if (!self)
        return;
    http_close(self->http);
    task_pool_close(self->pool);
    service_close(self->service);
    if (self->transport)
        transport_server_close(self->transport);
    if (self->signal_fd >= 0)
        close(self->signal_fd);
    state_folder_close(&self->folder);
    free(self);
}

const net_address *server_address(const server *self) {
    return &self->address;
}

const char *server_page_url(const server *self) {
    return self->http ? http_url(self->http) : NULL;
}

/* Sets `*busy` if it may have left messages waiting. */
static drover_status serve_batch(server *self, bool *busy, drover_error *err) {
    service_time time = read_clocks(self);
    if (time.unix_ms >= self->keys.stale_unix_ms)
        TRY(admit_keys(self, err));
    service_begin(self->service, time);
    for (service_task *task; (task = task_pool_take(self->pool));)
        service_finish_task(self->service, task);
    int64_t until_ms = clock_now_ms() + BATCH_MS;
    transport_message message;
    *busy = false;
    for (int count = 1; !*busy && transport_server_receive(self->transport, &message); count++) {
        service_receive(self->service, &message);
        *busy = count == BATCH_MESSAGES || service_batch_is_full(self->service) || clock_now_ms() >= until_ms;
    }
    return service_end(self->service, &self->deadline_ms, err);
}

static int wait_ms(const server *self) {
    int64_t now_ms = clock_now_ms() - self->stalled_ms;
    if (self->deadline_ms <= now_ms)
        return 0;
    return self->deadline_ms - now_ms < LONGEST_WAIT_MS ? (int)(self->deadline_ms - now_ms) : LONGEST_WAIT_MS;
}

drover_status server_run(server *self, drover_error *err) {
    for (bool busy = false;;) {
        struct pollfd fds[] = {{.fd = self->signal_fd, .events = POLLIN},
                               {.fd = task_pool_fd(self->pool), .events = POLLIN},
                               {.fd = self->http ? http_fd(self->http) : -1, .events = POLLIN}};
        TRY(transport_server_wait(self->transport, fds, self->http ? 3 : 2, busy ? 0 : wait_ms(self), err));
        /* A last batch keeps what workers said on their way out. */
        TRY(serve_batch(self, &busy, err));
        if (fds[0].revents)
            return DROVER_OK;
        busy |= self->http && http_serve(self->http);
    }
}
