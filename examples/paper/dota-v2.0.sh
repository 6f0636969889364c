#!/bin/sh
# The DLD paper's experiments on DOTA-v2.0. See docs/paper.md.
# Usage: dota-v2.0.sh DOTA_FOLDER WEIGHTS_FOLDER [more options for every study]
set -eu
dota=$1 weights=$2 out=labelclean-out/dota-v2.0
shift 2

# The paper leaves out helipad, which has three validation objects.
for split in train val; do
  labelclean export "$dota/$split/labelTxt-v2.0" --format csv --out "$out/$split" --quiet
  grep -v ,helipad, "$out/$split/manifest.csv" > "$out/$split/without-helipad.csv"
done

study() {
  backbone=$1
  shift
  labelclean bench-det "$out/train/without-helipad.csv" --val "$out/val/without-helipad.csv" \
    --out "$out/$backbone" --backbone "$backbone" --preset paper --losses plain,dld "$@"
}

study lsknet-t --weights "$weights/lsknet-t.safetensors" --batch-size 16 --learning-rate 2e-4 "$@"
study lsknet-s --weights "$weights/lsknet-s.safetensors" "$@"
study swin-t "$@"
