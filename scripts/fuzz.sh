#!/usr/bin/env bash
# Runs fuzz targets under ASan and UBSan: scripts/fuzz.sh [SECONDS] [NAME...]. The default is every target in
# tests/fuzz for 300 seconds each. Corpora, logs and any failing input stay in build-fuzz.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")/.."

seconds=${1:-300}
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
    echo "usage: scripts/fuzz.sh [SECONDS] [NAME...]" >&2
    exit 2
fi
names=("${@:2}")
if ((${#names[@]} == 0)); then
    mapfile -t names < <(basename -s _fuzz.c tests/fuzz/*_fuzz.c)
fi

scripts/setup.sh build fuzz
cmake -S . -B build-fuzz -G Ninja -DCMAKE_C_COMPILER=clang -DCMAKE_C_FLAGS_RELEASE=-O1 -DDROVER_FUZZ=ON \
    -DDROVER_SANITIZE=fuzzer-no-link,address,undefined >/dev/null
cmake --build build-fuzz --parallel "$(nproc)" --target "${names[@]/#/fuzz_}" -- --quiet

status=0
for name in "${names[@]}"; do
    corpus=build-fuzz/corpus/$name
    log=build-fuzz/$name.log
    mkdir -p "$corpus"
    globs=$(sed -n 's/^ \* Seeds: //p' "tests/fuzz/${name}_fuzz.c")
    for seed in "tests/fuzz/seeds/$name"/* $globs; do
        cp "$seed" "$corpus/${seed//\//_}"
    done
    if "build-fuzz/tests/fuzz/fuzz_$name" "$corpus" -max_total_time="$seconds" -timeout=30 \
        -entropic_scale_per_exec_time=1 -artifact_prefix="build-fuzz/$name-" 2>"$log"; then
        echo "$name: $(tail -n 1 "$log")"
    else
        grep -v '^#[0-9]' "$log" | tail -n 60
        echo "$name: FAILED; see $log"
        status=1
    fi
done
exit $status
