#!/usr/bin/env bash
# One Drover worker in a Slurm job. An array gives several:
#
#     sbatch --array=1-8 deploy/drover-worker.sbatch worker.join [WORKER OPTION...]
#
# Options given to sbatch override those below. Memory is the site's default, or what --mem or --mem-per-cpu
# asks for. Set DROVER if the program is not on PATH.
#
#SBATCH --job-name=drover
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --output=drover-%j.log
#SBATCH --open-mode=append
#SBATCH --requeue
#SBATCH --signal=B:TERM@60
set -euo pipefail

join=${1:?usage: sbatch drover-worker.sbatch JOIN_FILE [WORKER OPTION...]}
shift

# A site that confines jobs with neither affinity nor cgroups would let the worker see the whole node.
threads=${SLURM_CPUS_PER_TASK:-1}
limits=(--threads "$threads")
if ((${SLURM_MEM_PER_NODE:-0} > 0)); then
    limits+=(--memory "${SLURM_MEM_PER_NODE}M")
elif ((${SLURM_MEM_PER_CPU:-0} > 0)); then
    limits+=(--memory "$((SLURM_MEM_PER_CPU * ${SLURM_CPUS_ON_NODE:-$threads}))M")
fi
if [[ -n ${SLURM_JOB_GPUS:-} && -n ${CUDA_VISIBLE_DEVICES:-} ]]; then
    limits+=(--gpus "$CUDA_VISIBLE_DEVICES")
fi

# exec, so that the signal before the time limit reaches the worker, which checkpoints and hands its job back.
exec "${DROVER:-drover}" worker --join "$join" --name "$SLURMD_NODENAME-$SLURM_JOB_ID" \
    --cache "${TMPDIR:-/tmp}/drover-$UID" --idle-timeout 10m "${limits[@]}" "$@"
