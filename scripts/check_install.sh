#!/usr/bin/env bash
# Builds a clone of the last commit, installs it both ways, removes the clone, and runs the quickstart config
# with each from another folder. Changes nothing outside a temporary folder and the usual caches.
# Arguments go to `drover run`. CMAKE_ARGS go to cmake.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone -q "file://$root" clone
read -ra cmake_args <<<"${CMAKE_ARGS:-}"
cmake -S clone -B clone/build "${cmake_args[@]}" >/dev/null
cmake --build clone/build --parallel "$(nproc)" >/dev/null
cmake --install clone/build --prefix "$work/source" >/dev/null
cpack --config clone/build/CPackConfig.cmake -B package >/dev/null
rm -rf clone

dpkg-deb --field package/drover_*.deb Depends
apt-get install --simulate ./package/drover_*.deb | grep '^Inst drover'
dpkg-deb --extract package/drover_*.deb deb

mkdir elsewhere
cd elsewhere
for prefix in "$work/source" "$work/deb/usr"; do
    "$prefix/bin/drover" --version
    "$prefix/bin/drover" run "$prefix/share/drover/configs/quickstart.yaml" --state state "$@"
    test -s runs/quickstart/report.html
    rm -r runs state
    read -ra flags <<<"$(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs drover)"
    cc "$prefix/share/drover/examples/generate.c" "${flags[@]}" -o generate
    test -s "$prefix/share/man/man1/drover.1"
    bash -n "$prefix/share/bash-completion/completions/drover"
done
echo "Both installations ran the quickstart."
