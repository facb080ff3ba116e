/* Keeps Slurm jobs of workers queued while a coordinator's jobs wait. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/amounts.h"
#include "cli/commands/autoscale/demand.h"
#include "cli/commands/autoscale/slurm.h"
#include "cli/commands/commands.h"
#include "cli/experiment.h"
#include "cli/interrupt.h"
#include "common/clock.h"
#include "common/log.h"
#include "common/text.h"
#include "worker/worker.h"

#define MOST_WORKERS 10000
#define NAP_MS 100

typedef struct {
    session *session;
    slurm_queue queue;
    worker_fleet fleet;
    double interval_s;
    uint32_t slots;
    Drover__WorkerInfo *offer; /* NULL with a script of the user's */
    const char *lack;          /* that was last warned of */
} autoscaler;

/* ---- Options ---- */

/* Those that go to `drover worker` as they are. */
static const char *const worker_option_names[] = {"allow-commands", "idle-timeout", "label", "slots"};

static drover_status find_worker_join(const cli_args *args, char path[PATH_MAX], drover_error *err) {
    char folder[PATH_MAX], beside[PATH_MAX];
    const char *given = args_text(args, "worker-join"), *client_join;
    TRY(experiment_join_path(args, &client_join, err));
    TRY(path_parent(folder, client_join, err));
    TRY(path_join(beside, folder, "worker.join", err));
    if (!given && !file_exists(beside))
        return error_input(err, "there is no %s; name the workers' join file with --worker-join", beside);
    join_file join;
    TRY(join_read(given ? given : beside, &join, err));
    if (join.role != KEY_ROLE_WORKER)
        return error_input(err, "%s is a client's join file, and workers need worker.join", join.path);
    return realpath(join.path, path) ? DROVER_OK : error_errno(err, "%s", join.path);
}

/* `words` has room for every option, the join file and NULL. */
static drover_status describe_workers(const cli_args *args, autoscaler *self, const char **words,
                                      arena *memory, drover_error *err) {
    char path[PATH_MAX];
    uint64_t idle_ms;
    if (!(self->offer = CODEC_NEW(memory, WorkerInfo, worker_info)))
        return error_memory(err);
    self->offer->commands = args_has(args, "allow-commands");
    TRY(amount_labels(args, memory, &self->offer->labels, &self->offer->n_labels, err));
    TRY(amount_ms(args, "idle-timeout", &idle_ms, err));
    TRY(find_worker_join(args, path, err));
    *words++ = arena_strdup(memory, path);
    for (size_t i = 0; i < ARRAY_COUNT(worker_option_names); i++) {
        const char *values[CLI_MAX_GIVEN], *name = worker_option_names[i];
        for (size_t j = 0, count = args_all(args, name, values); j < count; j++)
            *words++ = arena_printf(memory, "--%s%s%s", name, *values[j] ? "=" : "", values[j]);
    }
    if (!realpath("/proc/self/exe", path) || setenv("DROVER", path, 0) != 0)
        return error_errno(err, "cannot find this program");
    return arena_status(memory, err);
}

static drover_status read_options(const cli_args *args, autoscaler *self, arena *memory, drover_error *err) {
    const char *text, *script = slurm_own_script(args->operands), *words[CLI_MAX_GIVEN + 2] = {0};
    TRY(args_require(args, "max-workers", &text, err));
    TRY(args_u32(args, "max-workers", 1, MOST_WORKERS, &self->fleet.most, err));
    TRY(args_double(args, "interval", 0.05, 3600, &self->interval_s, err));
    TRY(amount_slots(args, &self->slots, err));
    self->slots = self->slots == WORKER_AUTO_SLOTS ? 1 : self->slots;
    for (size_t i = 0; script && i <= ARRAY_COUNT(worker_option_names); i++) {
        const char *name = i ? worker_option_names[i - 1] : "worker-join";
        if (args_has(args, name))
            return error_input(err, "--%s is for the shipped script; with %s, give it to the worker there",
                               name, script);
    }
    if (!script)
        TRY(describe_workers(args, self, words, memory, err));
    char cluster[KEY_TEXT_BYTES];
    key_to_text(&session_join(self->session)->server_key, cluster);
    return slurm_open(&self->queue, cluster, args->operands, words, memory, err);
}

/* ---- One look ---- */

static void warn_of_pause(const autoscaler *self, int64_t now_ms, const char *cause) {
    log_warning("%s; backing off for %" PRId64 " s", cause, (self->fleet.resume_ms - now_ms) / 1000);
}

static drover_status submit(autoscaler *self, uint32_t count, uint64_t waiting, drover_error *err) {
    for (uint32_t i = 0; i < count && !interrupt_count(); i++) {
        uint64_t id;
        drover_status status = slurm_submit(&self->queue, &id, err);
        if (status == DROVER_ERROR_FAILED) {
            int64_t now_ms = clock_now_ms();
            fleet_back_off(&self->fleet, now_ms);
            warn_of_pause(self, now_ms, err->message);
            return DROVER_OK;
        }
        TRY(status);
        TRY(fleet_add(&self->fleet, id, err));
        log_info("submitted Slurm job %" PRIu64 ", as %" PRIu64 " job%s", id, waiting,
                 waiting == 1 ? " waits" : "s wait");
    }
    return DROVER_OK;
}

static drover_status cancel_pending(const buffer *sightings, drover_error *err) {
    for (size_t i = 0; i < BUFFER_COUNT(sightings, fleet_sighting); i++) {
        const fleet_sighting *job = &BUFFER_ITEMS(sightings, fleet_sighting)[i];
        if (job->phase == FLEET_PENDING) {
            TRY(slurm_cancel_pending(job->id, err));
            log_info("cancelled Slurm job %" PRIu64 ", which had not started", job->id);
        }
    }
    return DROVER_OK;
}

static drover_status take_look(autoscaler *self, buffer *sightings, arena *memory, drover_error *err) {
    Drover__StatusRequest ask_runs = DROVER__STATUS_REQUEST__INIT;
    Drover__WorkersRequest ask_workers = DROVER__WORKERS_REQUEST__INIT;
    TRY(slurm_list(&self->queue, sightings, err));
    const Drover__WorkersReply *workers =
        SESSION_CALL(self->session, &ask_workers, workers_reply, memory, err);
    const Drover__StatusReply *runs =
        workers ? SESSION_CALL(self->session, &ask_runs, status_reply, memory, err) : NULL;
    if (!runs)
        return error_status(err);
    fleet_sighting *jobs = BUFFER_ITEMS(sightings, fleet_sighting);
    size_t count = BUFFER_COUNT(sightings, fleet_sighting);
    uint32_t slots = demand_find_workers(workers, jobs, count);
    self->slots = slots ? slots : self->slots;
    const char *lack;
    fleet_look look = {clock_now_ms(), demand_waiting(runs, self->offer, &lack), self->slots, jobs, count};
    if (lack && lack != self->lack)
        log_warning("some jobs wait for a worker with %s, which this autoscaler was not given", lack);
    self->lack = lack;

    fleet_advice advice;
    TRY(fleet_review(&self->fleet, &look, &advice, err));
    if (advice.failed) {
        char cause[128];
        snprintf(cause, sizeof cause,
                 "Slurm job %" PRIu64 " ended without doing any work, and its output may say why",
                 advice.failed);
        warn_of_pause(self, look.now_ms, cause);
    }
    if (advice.stalled)
        log_warning("jobs wait while a worker is idle, so no more are started; drover status says why");
    return look.waiting ? submit(self, advice.submit, look.waiting, err) : cancel_pending(sightings, err);
}

/* ---- The command ---- */

/* Only an error of input ends it, such as a revoked key or a missing sbatch. */
static drover_status keep_looking(autoscaler *self, drover_error *err) {
    while (!interrupt_count()) {
        arena memory = {0};
        buffer sightings = {0};
        drover_status status = take_look(self, &sightings, &memory, err);
        buffer_free(&sightings);
        arena_free(&memory);
        if (status == DROVER_ERROR_INPUT)
            return status;
        if (status != DROVER_OK && !interrupt_count())
            log_warning("%s; trying again", err->message);
        for (double due_s = clock_now_s() + self->interval_s; !interrupt_count() && clock_now_s() < due_s;)
            clock_sleep_ms(NAP_MS);
    }
    return DROVER_OK;
}

static drover_status withdraw(const autoscaler *self, drover_error *err) {
    buffer sightings = {0};
    drover_status status = slurm_list(&self->queue, &sightings, err);
    if (status == DROVER_OK)
        status = cancel_pending(&sightings, err);
    buffer_free(&sightings);
    return status;
}

static drover_status autoscale(const cli_args *args, session *s, arena *memory, drover_error *err) {
    autoscaler self = {.session = s, .queue.script_fd = -1, .interval_s = 10, .slots = 1};
    drover_status status = read_options(args, &self, memory, err);
    if (status == DROVER_OK) {
        log_set_timestamps(true);
        log_info("keeping up to %" PRIu32 " worker%s on Slurm while jobs wait, with the comment %s",
                 self.fleet.most, self.fleet.most == 1 ? "" : "s", self.queue.comment);
        status = keep_looking(&self, err);
        drover_error later;
        drover_status last = withdraw(&self, status == DROVER_OK ? err : &later);
        status = status == DROVER_OK ? last : status;
    }
    fleet_free(&self.fleet);
    slurm_close(&self.queue);
    return status;
}

SESSION_COMMAND(run, autoscale)

const cli_command cli_autoscale_slurm = {
    .name = "autoscale slurm",
    .operands = "[-- SBATCH_ARGUMENT...]",
    .summary = "Keep Slurm jobs of workers queued while jobs wait",
    .details = "It runs until it is interrupted, and then cancels those that have not started.\n"
               "What follows -- goes to sbatch, and may name a script in place of the shipped one.",
    .example = "drover autoscale slurm --max-workers 8 --join client.join -- --partition=cpu",
    .options =
        (const cli_option[]){
            OPTION_JOIN,
            {"max-workers", "N", "The most Slurm jobs, pending and running"},
            {"interval", "SECONDS", "How often to look (default: 10)"},
            {"worker-join", "FILE", "The workers' join file (default: worker.join beside the client's)"},
            {"idle-timeout", "TIME", "A worker leaves after this long without a job (default: 10m)"},
            {"slots", "N|auto", "How many jobs a worker runs at once (default: 1)"},
            {"label", "KEY=VALUE", "A label for the workers; repeatable"},
            {"allow-commands", NULL, "Let the workers take command jobs"},
            {0},
        },
    .run = run,
};
