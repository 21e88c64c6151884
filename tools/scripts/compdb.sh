#!/usr/bin/env bash
# Prints a compilation database of every C and C++ source whose libraries are
# installed. It generates the headers that they include, and compiles nothing.

set -euo pipefail
source tools/scripts/common.sh

# Bazel lays its execution root out anew for each command, so the entries refer
# to the checkout and to the output base, which stay.
readonly plain=(--noshow_progress --keep_going --define=baton_precompile=false)

# Named one by one, since //... leaves out manual targets.
run_bazel query --noshow_progress 'kind("^cc_(binary|library|test) ", //...)' >"$scratch/targets"
mapfile -t targets <"$scratch/targets"

if ! run_bazel build "${plain[@]}" --show_result=0 \
  --output_groups=compilation_prerequisites_INTERNAL_ "${targets[@]}" 2>"$scratch/log"; then
  say "leaving out the sources that need what is missing:"
  grep -E '^(ERROR|Error in fail)' "$scratch/log" | grep -oE '[^ ]+ was not found.*' | sort -u >&2 ||
    cat "$scratch/log" >&2
fi
run_bazel aquery "${plain[@]}" --output=jsonproto "mnemonic(CppCompile, set(${targets[*]}))" \
  >"$scratch/actions" 2>"$scratch/log" || [[ -s $scratch/actions ]] || die "$(<"$scratch/log")"

# A source that is compiled in several ways is listed with its plainest flags.
jq --arg checkout "$PWD" --arg base "$(run_bazel info output_base)" \
  --arg root "$(run_bazel info execution_root)" '
  def locate: sub("^(?<flag>-I)?bazel-out/"; "\(.flag // "")\($root)/bazel-out/")
    | sub("^(?<flag>-I)?external/"; "\(.flag // "")\($base)/external/");
  [.actions[].arguments
    | {directory: $checkout, file: .[index("-c") + 1], arguments: .}
    | select(.file | test("^(bazel-out|external)/") | not)
    | .arguments |= (del(.[index("-MF"), index("-MF") + 1, index("-o"), index("-o") + 1])
        | map(select(test("^-(MD$|fno-canonical-system-headers|frandom-seed)") | not) | locate))]
  | group_by(.file) | map(min_by(.arguments | length))' "$scratch/actions"
