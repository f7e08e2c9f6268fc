#!/usr/bin/env bash
# The whole loop in small: run a job that stalls, apply the advice, and compare.
set -euo pipefail
examples=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
work=${1:?name a scratch folder}

show() {
  printf '\n$ %s\n' "${*//$examples/examples}" >&2
  "$@"
}

mkdir -p "$work" && cd "$work"
rm -rf before after
[ -d images ] || "$python" "$examples/make_images.py" images --count 3200
PATH=$(dirname "$(command -v "$python")"):$PATH
python=$(basename "$python")

show gpufeed run -o before -- "$python" "$examples/train_images.py" images
workers=$(gpufeed report before --format json | sed -n 's/.*raise num_workers from 0 to \([0-9]*\).*/\1/p' | head -n 1)
show gpufeed run -o after -- "$python" "$examples/train_images.py" images --workers "${workers:-2}" --persistent-workers
show gpufeed compare before after
