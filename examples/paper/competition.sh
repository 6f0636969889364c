#!/bin/sh
# The recipe of the DLD paper's competition entry. See docs/paper.md.
# Usage: competition.sh DATA WEIGHTS_FOLDER TEST_IMAGES [more options for training]
set -eu
data=$1 weights=$2 images=$3 out=labelclean-out/competition
shift 3

train() {
  name=$1
  shift
  labelclean train-det "$data" --out "$out/$name" --resume --preset paper --dld \
    --scales 0.5,1,1.5 --overlap 500 --rotation 0.5 --ema --swa 3 "$@"
}

train lsknet-s --backbone lsknet-s --weights "$weights/lsknet-s.safetensors" "$@"
train swin-b --backbone swin_base_patch4_window7_224 "$@"
train internimage-b --backbone internimage-b --weights "$weights/internimage-b.safetensors" "$@"
labelclean predict-det "$images" --checkpoint "$out/lsknet-s" --checkpoint "$out/swin-b" \
  --checkpoint "$out/internimage-b" --out "$out/submission"
