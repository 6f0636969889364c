#!/bin/sh
# The DLD paper's experiments on HRSC2016. See docs/paper.md.
# Usage: hrsc2016.sh HRSC_FOLDER WEIGHTS_FOLDER [more options for every study]
set -eu
hrsc=$1 weights=$2 out=labelclean-out/hrsc2016
shift 2

# The paper's four classes have no submarine. As is usual, val is trained on and test is scored.
labelclean export "$hrsc" --class-level 2 --format csv --out "$out/data" --quiet
sed -E 's/,submarine(,|$)/,ship\1/; s/,val(,|$)/,train\1/; s/,test(,|$)/,val\1/' \
  "$out/data/manifest.csv" > "$out/data/four-classes.csv"

# Most images become about 800 px wide, and every one fits a tile.
study() {
  backbone=$1
  shift
  labelclean bench-det "$out/data/four-classes.csv" --out "$out/$backbone" \
    --backbone "$backbone" --preset paper --scale 0.7 --tile 1056 --losses plain,dld "$@"
}

study lsknet-t --weights "$weights/lsknet-t.safetensors" --batch-size 16 --learning-rate 2e-4 "$@"
study lsknet-s --weights "$weights/lsknet-s.safetensors" --learning-rate 4e-4 "$@"
study swin-t "$@"
