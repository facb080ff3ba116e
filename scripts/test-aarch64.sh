#!/bin/sh
# Cross-builds the kernels for aarch64 and checks under qemu-user that they give the bytes that x86 does,
# on a CPU without extensions, on one with the dot product, and on one with i8mm too.
set -eu
cd "$(dirname "$0")/.."
cc=${CROSS_CC:-aarch64-linux-gnu-gcc}
for tool in "$cc" qemu-aarch64; do
    if ! command -v "$tool" >/dev/null; then
        echo "$tool is missing: install gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user" >&2
        exit 1
    fi
done
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

# As in cmake/Compiler.cmake and engine/kernels/CMakeLists.txt.
compile() {
    "$cc" -std=c11 -D_GNU_SOURCE -I. -O3 -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd \
        -fno-schedule-insns -Wall -Wextra -Wshadow -Werror "$@"
}
compile -march=armv8.2-a+dotprod -c engine/kernels/neon_dot.c -o "$out/neon_dot.o"
compile -march=armv8.2-a+i8mm -c engine/kernels/neon_i8mm.c -o "$out/neon_i8mm.o"
compile -static engine/kernels/neon.c engine/kernels/scalar.c engine/kernels/select.c \
    engine/kernels/portable_math.c tests/engine/kernels/digests.c tests/engine/kernels/cross/main.c \
    "$out/neon_dot.o" "$out/neon_i8mm.o" -lm -o "$out/digests"

qemu-aarch64 -cpu cortex-a72 "$out/digests" 2
qemu-aarch64 -cpu neoverse-n1 "$out/digests" 3
qemu-aarch64 -cpu max "$out/digests" 4
