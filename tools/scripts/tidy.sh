#!/usr/bin/env bash
# Runs clang-tidy on the given sources, with the flags that Bazel compiles them
# with. A header is checked through the sources that include it.
#
# Nearly all of clang-tidy's time goes into library headers, so many sources
# are checked as one translation unit. Those that do not compile
# that way, as when two define the same local name, form the next unit.

set -euo pipefail
source tools/scripts/common.sh

readonly checkout=$PWD
declare -A flags_of

# Prints a line for each compilation: the source, then its preprocessor flags.
# A source that is compiled in several ways comes first with its plainest flags.
list_compilations() {
  run_bazel aquery --output=jsonproto --noshow_progress "mnemonic(CppCompile, set(${targets[*]}))" |
    jq -r '.actions | map(.arguments) | sort_by(length)[] | join(" ")
      | gsub(" (?<flag>-iquote|-isystem) "; " \(.flag)") | split(" ")
      | [.[index("-c") + 1]] + map(select(test("^-(D[^_]|I|iquote|isystem|Wno-)")))
      | join(" ")'
}

# Prints clang-tidy's findings in the sources, taken as one unit.
tidy_unit() {
  local source flags=() more unit=$1
  for source in "$@"; do
    read -ra more <<<"${flags_of[$source]}"
    flags+=("${more[@]}")
  done
  if (($# > 1)); then
    unit=$(mktemp --tmpdir="$scratch" XXXXXX.cc)
    for source in "$@"; do
      printf '#define main main_%s  // NOLINT\n#include "%s"\n#undef main\n' \
        "${source//[^a-z0-9]/_}" "$source"
    done >"$unit"
    flags+=(-Wno-return-type)  # main may leave out its return.
  fi
  clang-tidy --quiet --config-file="$checkout/.clang-tidy" "$unit" -- \
    -Wall -Wextra -Wthread-safety -fno-caret-diagnostics -ferror-limit=0 \
    -Wno-unknown-warning-option "${flags[@]}" 2>&1
}

# Checks the sources in as few units as will compile.
tidy_batch() {
  local findings errors source kept=() evicted=()
  findings=$(tidy_unit "$@") && return 0
  if (($# == 1)) || ! errors=$(grep -F '[clang-diagnostic-error]' <<<"$findings"); then
    findings=${findings//"$PWD/"/}
    echo "$findings"
    return 1
  fi
  for source in "$@"; do
    if [[ $errors == *"$source:"* ]]; then evicted+=("$source"); else kept+=("$source"); fi
  done
  if ((${#kept[@]} == 0 || ${#evicted[@]} == 0)); then
    kept=("${@:1:$#/2}")
    evicted=("${@:$#/2+1}")
  fi
  say "slower, since these do not compile beside their neighbours: ${evicted[*]}"
  local status=0
  tidy_batch "${kept[@]}" || status=1
  tidy_batch "${evicted[@]}" || status=1
  return "$status"
}

# Prints the name of a source's unit. That is its top directory, except where
# macros, operator new or common names would clash with the rest.
unit_of() {
  case $1 in
    runtime/base/* | kernel_shim/*) echo base ;;
    tests/policy/* | tests/sim/* | tests/sharing/*) echo policy ;;
    tests/bench/* | tests/cli/* | tests/trace/* | tests/task/*) echo tasks ;;
    tests/compat/* | tests/model/*) echo "${1%/*}" ;;
    bpf/*) echo tools ;;
    *) echo "${1%%/*}" ;;
  esac
}

# Named one by one, since //... leaves out manual targets.
# The heavy libraries of test-slow need be there only to check its own sources.
scope='//... - //tests/adapters/slow/...'
[[ $* != *tests/adapters/slow/* ]] || scope=//...
run_bazel query --noshow_progress "kind('^cc_(binary|library|test) ', $scope)" >"$scratch/targets"
mapfile -t targets <"$scratch/targets"
list_compilations >"$scratch/compilations"
while read -r source flags; do
  [[ $source == *.c ]] && standard=c11 || standard=c++20
  : "${flags_of[$source]:=-std=$standard $flags}"
done <"$scratch/compilations"

declare -A batches
for source in "$@"; do
  case $source in
    *.bpf.c)
      flags_of[$source]="--target=bpf -D__TARGET_ARCH_x86 -O2 -I. -Wno-unused-parameter"
      flags_of[$source]+=" -idirafter/usr/include/$(g++ -print-multiarch)"
      batches[$source]=$source
      ;;
    *.c | *.cc)
      if [[ ! -v flags_of[$source] ]]; then
        [[ $source == tools/bench/peers/* ]] || die "no Bazel target compiles $source"
        say "skipping $source, whose library is not installed"
      elif [[ $source == *.c ]]; then
        batches[$source]=$source
      else
        batches[$(unit_of "$source")]+=" $source"
      fi
      ;;
  esac
done

# Generates headers, and lays out the directory that the flags refer to.
run_bazel build --noshow_progress --show_result=0 \
  --output_groups=compilation_prerequisites_INTERNAL_ "${targets[@]}"
cd "$(run_bazel info execution_root)"

# The largest first, so that the CPUs finish together.
while read -ra sources; do
  while (($(jobs -pr | wc -l) >= $(nproc))); do wait -n || true; done
  tidy_batch "${sources[@]:1}" || touch "$scratch/failed" &
done < <(printf '%s\n' "${batches[@]}" | awk '{print NF, $0}' | sort -rn)
wait
[[ ! -e $scratch/failed ]]
