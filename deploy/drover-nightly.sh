#!/usr/bin/env bash
# Runs a benchmark, adds it to its history, and exits with 1 if it failed or a figure has lately got worse:
#
#     drover-nightly.sh CONFIG RESULTS_FOLDER [HISTORY OPTION...]
#
# With DROVER_JOIN set it runs on that cluster, and otherwise on this machine. Set DROVER if the program is not
# on PATH. In a crontab, where cron mails whatever is printed:
#
#     30 2 * * *  cd ~/project && git pull -q && make -s && drover-nightly.sh bench/nightly.yaml ~/nightly
set -euo pipefail

config=${1:?usage: drover-nightly.sh CONFIG RESULTS_FOLDER [HISTORY OPTION...]}
results=${2:?usage: drover-nightly.sh CONFIG RESULTS_FOLDER [HISTORY OPTION...]}
shift 2
drover=${DROVER:-drover}
mkdir -p -- "$results/runs"
tonight=$(mktemp -d -- "$results/runs/$(date -u +%F).XXXX")
chmod "$(umask -S)" -- "$tonight"

if [[ -n ${DROVER_JOIN:-} ]]; then
    start=(submit --wait)
else
    start=(run --allow-commands --state "$results/state")
fi

# A run that fails, as when a worker stays away, still has the other workers' figures.
status=0
"$drover" "${start[@]}" --set "experiment.output_dir=$tonight" -- "$config" >"$tonight/log" 2>&1 || status=1
"$drover" history --recent 7 --html "$results/history.html" --markdown "$results/history.md" "$@" \
    -- "$results/runs" >>"$tonight/log" 2>&1 || status=1
if ((status != 0)); then
    cat -- "$tonight/log"
fi
exit "$status"
