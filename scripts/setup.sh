#!/usr/bin/env bash
# Installs the missing system packages of the named lists in scripts/packages: scripts/setup.sh build test
set -euo pipefail
cd "$(dirname "$0")/packages"

mapfile -t wanted < <(for list in "$@"; do grep -v '^#' "$list.txt"; done | sort -u)
if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get here. Going on as if your system's forms of these are installed: ${wanted[*]}" >&2
    exit 0
fi

missing=()
for package in "${wanted[@]}"; do
    [[ $(dpkg-query -W -f='${Status}' "$package" 2>/dev/null) == *"ok installed"* ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

echo "Installing ${missing[*]}" >&2
as_root=(env DEBIAN_FRONTEND=noninteractive)
((EUID == 0)) || as_root=(sudo "${as_root[@]}")
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
