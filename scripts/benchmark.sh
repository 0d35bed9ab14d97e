#!/usr/bin/env bash
# Runs `stoker bench` on one SmolLM2 model, for the named configurations of Stoker and llama-server.
# usage: benchmark.sh PEER_FOLDER SIZE CONFIGURATION,... [FLAG OF STOKER BENCH]...
# PEER_FOLDER holds llama-server and SmolLM2-SIZE-Instruct-{Q8_0,Q4_K_M}.gguf.
set -euo pipefail

peer=$1
model=SmolLM2-$2-Instruct
# Layers times KV heads. A token takes 136 bytes of the KV cache for each.
declare -A heads=([135M]=$((30 * 3)) [360M]=$((32 * 5)) [1.7B]=$((24 * 32)))
token_bytes=$((136 * ${heads[$2]:?is not one of ${!heads[*]}}))
IFS=, read -ra chosen <<<"$3"
shift 3

threads=$(nproc)
stoker="stoker serve --port {port} --threads $threads"
llama="'$peer/llama-server' --port {port} --threads $threads --offline -m"
q8="'$peer/$model-Q8_0.gguf'"
declare -A commands=(
  [stoker]="$stoker HuggingFaceTB/$model"
  [stoker-no-drafting]="$stoker HuggingFaceTB/$model --no-drafting"
  [stoker-no-disk]="$stoker HuggingFaceTB/$model --no-disk-cache"
  [stoker-small-cache]="$stoker HuggingFaceTB/$model --no-disk-cache --kv-cache-size $((16384 * token_bytes))"
  [stoker-draft-135M]="$stoker HuggingFaceTB/$model --draft HuggingFaceTB/SmolLM2-135M-Instruct"
  [stoker-draft-360M]="$stoker HuggingFaceTB/$model --draft HuggingFaceTB/SmolLM2-360M-Instruct"
  [stoker-openvino]="$stoker HuggingFaceTB/$model --backend openvino"
  [stoker-gguf]="$stoker $q8"
  [llama]="$llama $q8"
  [llama-one]="$llama $q8 -np 1"
  [llama-batching]="$llama $q8 -np 8 -c 16384 -b 128"
  [llama-ngram]="$llama $q8 --spec-type ngram-simple"
  [llama-q4]="$llama '$peer/$model-Q4_K_M.gguf'"
)

servers=()
for name in "${chosen[@]}"; do
  servers+=("$name=${commands[$name]:?is not one of ${!commands[*]}}")
done
exec stoker bench "${servers[@]}" "$@"
