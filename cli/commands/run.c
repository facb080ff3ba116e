#include "cli/commands/commands.h"
#include "cli/local_run.h"

static drover_status run(const cli_args *args, drover_error *err) {
    experiment e;
    TRY(local_check_options(args, err));
    TRY(experiment_load(args, &e, err));
    drover_status status = local_run(args, &e, err);
    experiment_free(&e);
    return status;
}

const cli_command cli_run = {
    .name = "run",
    .operands = "CONFIG",
    .summary = "Run an experiment on this machine",
    .details = "Run again, it resumes if unfinished. Otherwise it reuses cached jobs, times sweeps anew and\n"
               "removes its own stale outputs.",
    .example = "drover run configs/quickstart.yaml --set experiment.precision=bf16",
    .options =
        (const cli_option[]){
            OPTION_WORKERS,
            OPTION_THREADS,
            {"slots", "N|auto", "How many jobs each worker runs at once, on its threads (default: 1)"},
            {"memory", "SIZE", "Memory for all jobs together (default: what cgroups and the machine allow)"},
            {"gpus", "LIST", "The GPUs to give to commands that ask for some, as in 0,1"},
            {"label", "KEY=VALUE", "A label for the workers, for a config that asks for it; repeatable"},
            {"state", "DIR", "Where to keep state and the cache of jobs (default: OUTPUT_DIR/.drover)"},
            {"allow-commands", NULL, "Let the config run programs, as the sweep workload `command`"},
            {"http", "[HOST:]PORT",
             "Serve a live, read-only page (default host: 127.0.0.1; port 0 picks one)"},
            OPTION_SET,
            OPTION_PRESET,
            OPTION_DRY_RUN,
            OPTION_JSON,
            {0},
        },
    .run = run,
};
