# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets scratch.
# Boots a guest under QEMU's software emulation, with no network, and reads what
# init.sh prints there.

# boot ARCH KERNEL INITRAMFS LOG QEMU_FLAG...: shows progress, and keeps the
# console's output in LOG.
boot() {
  local qemu options="quiet panic=-1 mitigations=off"
  case $1 in
    amd64)
      qemu=(qemu-system-x86_64 -cpu qemu64)
      # A busy host makes the kernel distrust its timer and its fastest clock.
      options+=" console=ttyS0 no_timer_check tsc=reliable"
      ;;
    arm64)
      qemu=(qemu-system-aarch64 -machine virt -cpu neoverse-n1) # As in Graviton2.
      options+=" console=ttyAMA0"
      ;;
  esac
  # QEMU's status is the same after a panic as after a clean end.
  timeout --foreground 1h "${qemu[@]}" "${@:5}" -m 4G -nic none -nodefaults -display none \
    -serial stdio -no-reboot -kernel "$2" -initrd "$3" -append "$options" </dev/null |
    tee "$4" | sed -En --unbuffered 's/^=== (booted|end) /  /p' || true
}

# job_output LOG LABEL
job_output() {
  awk -v label="$2" '
    $1 == "===" && $3 == label { inside = $2 == "begin"; next }
    inside' "$1"
}

# results_from_guest NAME LOG: prints the results of a guest's jobs, and copies
# the output of those that failed to the standard error.
results_from_guest() {
  local label status
  while read -r _ _ label _ _ status _; do
    job_output "$2" "$label" >"$scratch/job"
    if ((status == 0)); then
      status=PASSED
    else
      status="exit status $status"
      echo "--- [$1] $label:" >&2
      grep -Ev '^\[ +(RUN|OK) +\]' "$scratch/job" | tail -n 200 >&2 || true
    fi
    results_from_test "[$1] $label" "$status" "$scratch/job"
  done < <(grep -a '^=== end ' "$2")
  if [[ $(grep -a '^=== ' "$2" | tail -n 1) != "=== finished" ]]; then
    tail -n 50 "$2" >&2
    echo "FAIL [$1] the guest did not finish"
  fi
}
