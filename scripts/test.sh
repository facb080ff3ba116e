#!/usr/bin/env bash
# Installs what the tests need, then builds and runs them: unit tests, the same under clang's ASan and UBSan,
# the threaded code under ThreadSanitizer, the kernels on aarch64, and integration tests with real processes.
# They need no network, no model download and no PyTorch.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh build test
for preset in test sanitize; do
    cmake --preset "$preset" >/dev/null
    cmake --build --preset "$preset" --parallel "$(nproc)" -- --quiet
    ctest --preset "$preset" --parallel "$(nproc)"
done
scripts/test-threads.sh
scripts/test-aarch64.sh
# The system's Python, since that is the one that has the packages above.
DROVER_BIN=build-test/drover /usr/bin/python3 -m pytest -q -n "$(nproc)" tests/integration
