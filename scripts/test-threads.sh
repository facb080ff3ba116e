#!/bin/sh
# Runs the tests of the thread pool, the products and the ops under ThreadSanitizer.
set -eu
cd "$(dirname "$0")/.."
build="build-threads"
cmake --preset threads >/dev/null
cmake --build --preset threads --target test_engine_tensor test_engine_ops -- --quiet

# Older sanitizers cannot map their shadow memory under a recent kernel's address randomisation.
run() {
    if setarch -R true 2>/dev/null; then setarch -R "$@"; else "$@"; fi
}
export TSAN_OPTIONS=halt_on_error=1
run $build/tests/test_engine_tensor pool_test
run $build/tests/test_engine_tensor matmul_test
run $build/tests/test_engine_ops kernel_set_or_threads
