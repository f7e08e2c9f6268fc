#!/bin/bash
# As storage.sbatch, but inside the container that you train in, so that its libraries and mounts
# are what is tested. The image needs glibc, and not gpufeed, which is mounted into it.
#
#   IMAGE=train.sqsh sbatch --nodes 16 storage-pyxis.sbatch /data/scratch
#   IMAGE=train.sqsh sbatch --nodes 16 storage-pyxis.sbatch /data/scratch bench mixed --for 5m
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

image=${IMAGE:?set IMAGE to a squashfs file, or to REGISTRY#IMAGE:TAG}
dir=$(realpath -e "${1:?name a folder that all the nodes share}")
command=${2:-qualify}
binary=$(realpath -e "$(command -v "${GPUFEED:-gpufeed}")")
if [[ $dir$binary$PWD == *[,:[:space:]]* ]]; then
  echo "pyxis cannot mount a path that holds a comma, a colon or a space: $dir, $binary, $PWD" >&2
  exit 2
fi

# Nodes pull the image at different speeds, so ranks get longer than usual to meet.
srun --cpu-bind=none --kill-on-bad-exit=0 --wait=0 \
  --container-image="$image" \
  --container-mounts="$PWD:$PWD,$dir:$dir,$binary:/usr/local/bin/gpufeed:ro" \
  --container-workdir="$PWD" \
  --no-container-entrypoint \
  /usr/local/bin/gpufeed "$command" --dir "$dir" --wait 10m "${@:3}"
