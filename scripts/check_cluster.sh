#!/usr/bin/env bash
# Runs one of the cluster checks that need root or are too long for CI, on build/drover or DROVER_BIN:
#
#     scripts/check_cluster.sh partition|links|disk|limits|slurm|systemd|soak|suspend|large_checkpoint|upgrade
#
# Each runs in network, mount, host-name and process namespaces of its own, so it touches nothing of this
# machine's and leaves nothing behind. It needs the packages in scripts/packages/{test,cluster}.txt. They are not
# installed here, since installing Slurm's enables its services. SOAK_MINUTES and SOAK_SEED steer the soak.
# The upgrade check needs DROVER_OLD_BIN, a build of the last release.
set -euo pipefail
cd "$(dirname "$0")/.."

check=tests/integration/long/check_${1:-}.py
if [[ ! -f $check ]]; then
    echo "usage: $0 partition|links|disk|limits|slurm|systemd|soak|suspend|large_checkpoint|upgrade" >&2
    exit 2
fi
if [[ ${2:-} != --inside ]]; then
    exec unshare --net --mount --uts --pid --mount-proc --kill-child -- scripts/check_cluster.sh "$1" --inside
fi
hostname localhost
ip link set lo up
# Without an address besides 127.0.0.1, Slurm's name look-ups fail.
ip address add 127.0.0.2/8 dev lo
# No exec: this shell is process 1 here, and reaps the orphans.
/usr/bin/python3 -m pytest -q -s -p no:cacheprovider "$check"
