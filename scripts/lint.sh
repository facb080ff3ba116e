#!/usr/bin/env bash
# Checks format and lint on all code, and types on the Python that is not a test.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh build test lint
tools=build-lint/bin
if [[ ! -x $tools/mypy ]]; then
    /usr/bin/python3 -m venv build-lint
    $tools/pip install -q -r scripts/packages/lint-requirements.txt
fi
cmake --preset test >/dev/null
cmake --build --preset test --target generated -- --quiet

tracked() { git ls-files --cached --others --exclude-standard -- "$@"; }
tracked '*.c' '*.h' | xargs clang-format --dry-run --Werror
# The build has no commands for another architecture's kernels.
foreign='engine/kernels/neon*.c'
[[ $(uname -m) == x86_64 ]] || foreign='engine/kernels/avx*.c'
tracked '*.c' ":!$foreign" | xargs -n 8 -P "$(nproc)" clang-tidy --quiet -p build-test 2> >(grep -v 'generated\.$' >&2)
tracked '*.sh' '*.sbatch' .ci/run scripts/bench | xargs shellcheck
$tools/ruff format --check -q
$tools/ruff check -q
tracked '*.py' ':!tests' | xargs $tools/mypy
