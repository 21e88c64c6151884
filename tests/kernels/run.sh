#!/usr/bin/env bash
# Runs baton's tests on other kernels and on Arm, in emulated guests. Run it with
# `tools/dev test-kernels [FLAG...] [GUEST...] [TARGET...]`.

set -euo pipefail
shopt -s inherit_errexit
source tools/scripts/common.sh
source tools/scripts/debian.sh
source tools/scripts/packages.sh
source tools/scripts/results.sh
source tests/kernels/guest.sh
source tests/kernels/image.sh

readonly image=$scratch/image
readonly library_tests='tests(//tests/kernel_shim/... + //tests/sched/... + //tests/io/...
  + //tests/observe/... + //tests/sync/... + //tests/task/...)'
readonly quick_tests='attr(size, small, kind(cc_test, //tests/kernel_shim/... + //tests/sched/...))'
readonly stress=//tests/stress:stress
readonly loads=//tests/kernels:loads
readonly tracer=//tests/trace:trace_test

# Sets what depends on the architecture: `sysroot`, `triplet` and `bazel_flags`.
choose_toolchain() {
  if [[ $arch == amd64 ]]; then
    need command x86-guest
    sysroot='' triplet=x86_64-linux-gnu bazel_flags=()
    return
  fi
  need arm-guest
  triplet=aarch64-linux-gnu
  sysroot=$(fetch_sysroot arm64 bash busybox libabsl-dev libgmock-dev libseccomp-dev \
    liburcu-dev systemtap-sdt-dev)
  # Bazel takes its toolchain from CC, and asks that where the headers are.
  printf '#!/bin/sh\nexec %s-gcc --sysroot="%s" "$@"\n' "$triplet" "$sysroot" >"$sysroot/cc"
  chmod +x "$sysroot/cc"
  bazel_flags=(
    --platform_suffix=-arm64 "--repo_env=CC=$sysroot/cc"
    "--repo_env=PKG_CONFIG_LIBDIR=$sysroot/usr/lib/$triplet/pkgconfig"
  )
}

# Builds the targets, and sets `bazel_bin`.
build() {
  run_bazel build --noshow_progress --show_result=0 "${bazel_flags[@]}" "$@"
  bazel_bin=$(run_bazel info "${bazel_flags[@]}" bazel-bin)
}

# Prints a line for each test that a query finds: its label, then its command.
list_tests() {
  run_bazel cquery --noshow_progress --output=jsonproto "${bazel_flags[@]}" "$1" |
    jq -r '.results[].target.rule | [
        .name,
        (.attribute[] | select(.name == "env").stringDictValue[]? | "\(.key)=\(.value | @sh)"),
        (.name | ltrimstr("//") | sub(":"; "/"))
      ] | join(" ")' | sort -u
}

list_jobs() {
  if [[ $scope == targets ]]; then
    list_tests "tests(set(${targets[*]}))"
  elif [[ $scope == quick ]]; then
    list_tests "$quick_tests"
    echo "$stress tests/stress/stress --duration=4s --rounds=4"
  else
    list_tests "$library_tests"
    echo "$stress tests/stress/stress --duration=30s --rounds=12"
    [[ $arch != amd64 ]] || list_tests "$tracer"
  fi
}

# run_jobs JOBS QEMU_FLAG...: JOBS is a file of labels and commands.
run_jobs() {
  local label command labels
  mapfile -t labels < <(cut -d' ' -f1 "$1")
  build "${labels[@]}"
  new_image
  [[ $arch != amd64 ]] || add_programs bpftool jq pgrep setpriv unshare # For the tracer's test.
  while read -r label command; do add_job "$label" "$command"; done <"$1"
  pack_image >"$scratch/initramfs"
  boot "$arch" "$kernel" "$scratch/initramfs" "$scratch/console" "${@:2}"
  results_from_guest "$guest" "$scratch/console" >>"$scratch/results"
}

# In real time: on an instruction clock, QEMU 7.2 never starts a second x86 CPU.
# Tracing makes the kernel patch its scheduler. If the CPUs run in parallel, QEMU
# can then run stale code and the guest panics, so for the tracer they take turns.
run_x86_jobs() {
  if grep -v ^//tests/trace: "$1" >"$scratch/some"; then
    run_jobs "$scratch/some" -accel tcg,thread=multi -smp "$cpus"
  fi
  if grep ^//tests/trace: "$1" >"$scratch/some"; then
    run_jobs "$scratch/some" -accel tcg,thread=single -smp "$cpus"
  fi
}

# The guest's clock advances a nanosecond for each instruction. So the host's
# speed and load do not matter, but neither do caches: trust the ratios only.
compare_loads() {
  echo "$loads tests/kernels/loads" >"$scratch/jobs"
  run_jobs "$scratch/jobs" -accel tcg -icount shift=0,sleep=off -smp 1
  job_output "$scratch/console" "$loads"
}

test_guest() {
  local arch=amd64 series=$guest cpus=8 kernel
  [[ $guest != arm64 ]] || arch=arm64 series=6.1 cpus=4
  echo "=== guest $guest"
  if [[ $(dpkg --print-architecture 2>/dev/null) != amd64 ]]; then
    echo "SKIP [$guest] guests need Debian on x86-64 as their host" >>"$scratch/results"
    return
  fi
  kernel=$(fetch_kernel "$arch" "$series")
  if [[ -z $kernel ]]; then
    echo "SKIP [$guest] apt has no linux-image-$series.*-cloud-$arch" >>"$scratch/results"
    return
  fi
  choose_toolchain
  if [[ $scope != loads ]]; then
    list_jobs >"$scratch/jobs"
    [[ -s $scratch/jobs ]] || die "found no test to run"
    if [[ $arch == arm64 ]]; then
      # In real time, an Arm guest stops all of its CPUs at every TLB flush, and
      # on a busy host its tests then time out.
      run_jobs "$scratch/jobs" -accel tcg -icount shift=1,sleep=off -smp "$cpus"
    else
      run_x86_jobs "$scratch/jobs"
    fi
  fi
  if [[ $arch == amd64 && $scope =~ all|loads ]]; then compare_loads; fi
}

scope=all guests=() targets=()
for arg in "$@"; do
  case $arg in
    --quick | --loads) scope=${arg#--} ;;
    6.1 | 6.12 | arm64) guests+=("$arg") ;;
    //*) scope=targets targets+=("$arg") ;;
    *) die "'$arg' is not a flag, a guest or a Bazel target; see tools/dev help" ;;
  esac
done
((${#guests[@]} > 0)) || guests=(6.1 6.12 arm64)

touch "$scratch/results"
for guest in "${guests[@]}"; do test_guest; done
summarize <"$scratch/results"
