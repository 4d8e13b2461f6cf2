#!/usr/bin/env bash
# One worker for each task of a Slurm job or array. Arguments go to `opsmith worker`, and so does
# the environment; opsmith must be on PATH.
#
#   export OPSMITH_SERVER=head:7440 OPSMITH_TLS_CA=$HOME/keys/ca.pem
#   sbatch --array=1-8 --exclusive deploy/worker.sbatch --token-file ~/keys/worker.token
#   sbatch --gpus-per-task=1 deploy/worker.sbatch --token-file ~/keys/worker.token --device cuda:0
#
#SBATCH --job-name=opsmith-worker
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=2G
#SBATCH --time=4:00:00
#SBATCH --requeue
# Two minutes before the time is up, workers finish the leases in hand and leave.
#SBATCH --signal=TERM@120
set -euo pipefail

# Below Slurm's limit, so that a greedy candidate costs one trial, not the job.
mib=$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))
((mib)) || mib=$((SLURM_MEM_PER_NODE * SLURM_JOB_NUM_NODES / SLURM_NTASKS))
limit=()
((mib == 0)) || limit=(--max-memory $((mib * 3 / 4)))
exec srun --cpus-per-task="$SLURM_CPUS_PER_TASK" opsmith worker "${limit[@]}" "$@"
