#include "cli/commands/commands.h"
#include "common/log.h"
#include "coordinator/server/server.h"

static const cli_option options[] = {
    {"state", "DIR", "Where to keep the runs, the blobs and the keys (required)"},
    {"listen", "HOST:PORT",
     "Default 127.0.0.1:0. Port 0 picks one and keeps it; host 0.0.0.0 is every interface"},
    {"advertise", "HOST", "The host to put in the join files, if it is not the one to listen on"},
    {"http", "[HOST:]PORT", "Serve a live, read-only page, /metrics and /healthz (default host: 127.0.0.1)"},
    {"lease", "SECONDS", "How long a worker may be silent before its job goes elsewhere (default 10)"},
    {"exit-with-parent", NULL, NULL},
    {"local", NULL, NULL},
    {NULL, NULL, NULL},
};

static drover_status read_options(const cli_args *args, server_options *out, drover_error *err) {
    TRY(args_require(args, "state", &out->state_dir, err));
    const char *listen = args_text(args, "listen");
    if (address_parse(listen ? listen : "127.0.0.1:0", &out->listen, err) != DROVER_OK)
        return error_wrap(err, "--listen");
    double lease_s = 0;
    TRY(args_double(args, "lease", 0.5, 3600, &lease_s, err));
    out->lease_ms = (uint32_t)(lease_s * 1000);
    out->advertise = args_text(args, "advertise");
    out->http = args_text(args, "http");
    out->exit_with_parent = args_has(args, "exit-with-parent");
    out->local = args_has(args, "local");
    return DROVER_OK;
}

static drover_status serve(const cli_args *args, drover_error *err) {
    server_options chosen = {0};
    TRY(read_options(args, &chosen, err));
    if (chosen.local)
        log_set_level(LOG_LEVEL_ERROR);
    else
        log_set_timestamps(true);
    server *coordinator;
    TRY(server_open(&chosen, &coordinator, err));
    char address[ADDRESS_TEXT_BYTES];
    address_format(server_address(coordinator), address);
    if (server_page_url(coordinator))
        printf("live page: %s\n", server_page_url(coordinator));
    printf("listening on %s\n", address);
    fflush(stdout);
    log_info("add a machine with: drover worker --join %s/worker.join", chosen.state_dir);
    drover_status status = server_run(coordinator, err);
    server_close(coordinator);
    return status;
}

const cli_command cli_coordinator = {
    .name = "coordinator",
    .operands = "",
    .summary = "Keep a cluster's runs and hand their jobs to workers",
    .details =
        "Serves until it is stopped. Once it has written DIR/worker.join and DIR/client.join, it prints\n"
        "\"listening on HOST:PORT\". Started again on the same DIR, it carries on where it was.",
    .example = "drover coordinator --state /var/lib/drover --listen 0.0.0.0:7400",
    .options = options,
    .run = serve,
};
