#!/bin/bash
# Tests the storage under DIR from every node of the job at once.
#
#   sbatch --nodes 16 storage.sbatch /data/scratch    # qualify
#   sbatch --nodes 16 --time 26:00:00 storage.sbatch /data/scratch qualify --policy policy.yaml --soak 24h
#   sbatch --nodes 16 storage.sbatch /data/scratch bench mixed --for 5m
#
# The report is the job's log, and its exit code is gpufeed's: 3 means that a check failed.
#
#SBATCH --job-name=gpufeed
#SBATCH --output=gpufeed-%j.log
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=2:00:00
# If a node fails, the rest still report. Before the time limit, all get five minutes to clean up.
#SBATCH --no-kill
#SBATCH --no-requeue
#SBATCH --signal=TERM@300
set -euo pipefail

dir=${1:?name a folder that all the nodes share}
command=${2:-qualify}

srun --cpu-bind=none --kill-on-bad-exit=0 --wait=0 \
  "${GPUFEED:-gpufeed}" "$command" --dir "$dir" "${@:3}"
