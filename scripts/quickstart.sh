#!/usr/bin/env bash
# Installs what the build needs, builds build/drover and runs the quickstart. Arguments go to `drover run`.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh build
echo "Building build/drover" >&2
cmake --preset release >/dev/null
cmake --build --preset release --parallel "$(nproc)" >/dev/null
exec build/drover run configs/quickstart.yaml "$@"
