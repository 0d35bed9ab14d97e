#!/usr/bin/env bash
# Runs `stoker bench` on one model, for the named configurations of Stoker and llama-server.
# usage: [TYPE=Q8_0] benchmark.sh PEER_FOLDER MODEL CONFIGURATION,... [FLAG OF STOKER BENCH]...
# MODEL is a size of SmolLM2-Instruct, a hub name or a folder. PEER_FOLDER holds llama-server and
# NAME-TYPE.gguf, where NAME is the last part of the model's name, and any mmproj-NAME-TYPE.gguf.
set -euo pipefail

peer=$1
model=$2
[[ $model == */* ]] || model=HuggingFaceTB/SmolLM2-$2-Instruct
# SmolLM2's layers times KV heads. A token takes 136 bytes of the KV cache for each.
declare -A heads=([135M]=$((30 * 3)) [360M]=$((32 * 5)) [1.7B]=$((24 * 32)))
token_bytes=$((136 * ${heads[$2]:-0}))
IFS=, read -ra chosen <<<"$3"
shift 3

threads=$(nproc)
stoker="stoker serve --port {port} --threads $threads"
llama="'$peer/llama-server' --port {port} --threads $threads --offline -m"
file="'$peer/${model##*/}-${TYPE:-Q8_0}.gguf'"
declare -A commands=(
  [stoker]="$stoker '$model'"
  [stoker-no-drafting]="$stoker '$model' --no-drafting"
  [stoker-no-disk]="$stoker '$model' --no-disk-cache"
  [stoker-small-cache]="$stoker '$model' --no-disk-cache --kv-cache-size $((16384 * token_bytes))"
  [stoker-draft-135M]="$stoker '$model' --draft HuggingFaceTB/SmolLM2-135M-Instruct"
  [stoker-draft-360M]="$stoker '$model' --draft HuggingFaceTB/SmolLM2-360M-Instruct"
  [stoker-openvino]="$stoker '$model' --backend openvino"
  [stoker-int4]="$stoker '$model' --precision int4 --no-drafting"
  [stoker-gguf]="$stoker $file"
  [stoker-gguf-no-drafting]="$stoker $file --no-drafting"
  [stoker-llamacpp]="$stoker $file --backend llamacpp"
  [llama]="$llama $file"
  [llama-mmproj]="$llama $file --mmproj '$peer/mmproj-${model##*/}-Q8_0.gguf'"
  [llama-mmproj-f16]="$llama $file --mmproj '$peer/mmproj-${model##*/}-f16.gguf'"
  [llama-one]="$llama $file -np 1"
  [llama-batching]="$llama $file -np 8 -c 16384 -b 128"
  [llama-bulk]="$llama $file -np 32 -c 24576 -cram 0 -fa on"
  [llama-ngram]="$llama $file --spec-type ngram-simple"
)

servers=()
for name in "${chosen[@]}"; do
  servers+=("$name=${commands[$name]:?is not one of ${!commands[*]}}")
done
exec stoker bench "${servers[@]}" "$@"
