#!/usr/bin/env bash
# The whole loop in small: run a job that stalls, apply the advice, and compare.
set -euo pipefail
examples=$(cd "$(dirname "$0")" && pwd)
python=${PYTHON:-python3}
work=${1:?name a scratch folder}

mkdir -p "$work" && cd "$work"
rm -rf runs images-packed
[ -d images ] || "$python" "$examples/make_images.py" images --count 3200
"$python" "$examples/follow.py" runs "$examples/train_images.py" images
