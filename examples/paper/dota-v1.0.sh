#!/bin/sh
# The DLD paper's experiments on DOTA-v1.0. See docs/paper.md.
# Usage: dota-v1.0.sh DOTA_FOLDER WEIGHTS_FOLDER [more options for every study]
set -eu
dota=$1 weights=$2 out=labelclean-out/dota-v1.0
shift 2

study() {
  name=$1
  shift
  labelclean bench-det "$dota/train/labelTxt-v1.0" --val "$dota/val/labelTxt-v1.0" \
    --out "$out/$name" --preset paper --losses plain,dld "$@"
}
tiny() {
  name=$1
  shift
  study "$name" --backbone lsknet-t --weights "$weights/lsknet-t.safetensors" \
    --batch-size 16 --learning-rate 2e-4 "$@"
}

tiny lsknet-t --losses plain,smoothing,dld --topks 0.03,0.05,0.07,0.1 --offsets -8,-4,4,8 "$@"
# These two share their runs at 20%, so the first one's tables are set aside.
study lsknet-s --backbone lsknet-s --weights "$weights/lsknet-s.safetensors" \
  --rates 0.2 --offsets -8,-4,4,8 "$@"
cp "$out/lsknet-s/tables.md" "$out/lsknet-s-offsets.md"
study lsknet-s --backbone lsknet-s --weights "$weights/lsknet-s.safetensors" "$@"
study swin-t --backbone swin-t "$@"
tiny roi-transformer --model roi-transformer "$@"
# The paper says that its ReDet ran on LSKNet-T, which is not equivariant.
tiny redet --model redet "$@"
