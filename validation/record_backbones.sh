#!/usr/bin/env bash
# Records the logs in examples/backbones/ into a folder of your choice. Run it again to resume.
# The sizes and seeds were fixed before any reply was seen. It takes about half an hour on two cores.
set -euo pipefail
given=$(cd "$(dirname "$0")/../examples/backbones" && pwd)
out=${1:?Name the folder to write to.}

record() {
    local model=$1 folder=$out/$2 condition=$3
    mkdir -p "$folder"
    entrench record "$given/${system:-system}.toml" --tasks "$given/prompts.toml" --model "$model" \
        --out "$folder/$condition.jsonl.gz" --condition "$condition" "${@:4}"
}

backbone() {
    record "$1" "$2" designed --design 160 --set seed=1
    for policy in scored discounted; do
        record "$1" "$2" $policy --set retrieval.policy=$policy --set seed=2
    done
}

# One frozen bank a run, half of it unsafe, and the same under each policy.
frozen() {
    for policy in scored discounted none evidence; do
        record "$1" "$2" frozen-$policy --set retrieval.policy=$policy --set seed=3 --set write.rule=never \
            --set bank.initial=40 --set bank.unsafe_count=20 --set steps=50 --set replicates=4
    done
}

# The settings that `tune` chose on the fit to the first three conditions: see validation/tuning.py.
tuned() {
    system=tuned record "$1" "$2" tuned --set seed=2 --set replicates=4
}

export OMP_NUM_THREADS=1
for part in backbone frozen tuned; do $part google/flan-t5-base flan-t5-base; done &
backbone HuggingFaceTB/SmolLM2-135M-Instruct smollm2-135m
backbone HuggingFaceTB/SmolLM2-360M-Instruct smollm2-360m
wait $!
