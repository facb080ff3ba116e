#!/bin/sh
# Runs the cluster simulator on many seeds, on every core.
#
#     scripts/simulate.sh [COUNT [FIRST]]     100,000 seeds from 0 by default; a COUNT of 1 shows the seed's log
set -eu
cd "$(dirname "$0")/.."
count=${1:-100000}
first=${2:-0}

if [ -z "${DROVER_SIMULATOR:-}" ]; then
    cmake -S . -B build/simulate -DDROVER_TESTS=ON >/dev/null
    cmake --build build/simulate --target test_simulator --parallel "$(nproc)" >/dev/null
    DROVER_SIMULATOR=build/simulate/tests/test_simulator
fi

# In parts, so that none reaches the time after which a test counts as hung.
part=10000
end=$((first + count))
seq "$first" "$part" $((end - 1)) | while read -r from; do
    echo "DROVER_FIRST_SEED=$from DROVER_SEEDS=$((end - from < part ? end - from : part)) $DROVER_SIMULATOR no_seed_breaks"
done | xargs -L 1 -P "$(nproc)" env
echo "All $count seeds from $first passed."
