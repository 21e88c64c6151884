#include "bpf/tracer.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/capability.h>
#include <sys/sdt.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "bpf/pins.h"
#include "tools/inspect/process.h"

// The skeleton names C's type, which Clang's C++ lacks.
#define _Bool bool
#include "bpf/trace_bpf.skel.h"

namespace baton::trace {
namespace {

constexpr uint32_t kTimelineBytes = 16 << 20;
constexpr uint32_t kStepsBytes = 32 << 20;
constexpr std::string_view kProbePrefix = "baton_";

uint64_t MonotonicNs() {
  return std::chrono::nanoseconds(
             std::chrono::steady_clock::now().time_since_epoch())
      .count();
}

// libbpf's warnings about the current step. Most are about files that
// rightly have no probes, so they are shown only with a failure.
std::string& Warnings() {
  static auto* const warnings = new std::string;
  return *warnings;
}

int KeepWarning(libbpf_print_level level, const char* format, va_list values) {
  char* text = nullptr;
  if (level != LIBBPF_WARN || vasprintf(&text, format, values) < 0) return 0;
  Warnings() += text;
  std::free(text);
  return 0;
}

absl::Status LibbpfError(int error, std::string what) {
  if (error == EPERM || error == EACCES) {
    what +=
        " (this kernel may ask for CAP_SYS_ADMIN; or a seccomp filter, "
        "lockdown or a user namespace forbids it)";
  }
  // The end of a verifier's log has the cause.
  constexpr size_t kShown = 600;
  std::string log = Warnings();
  std::ranges::replace(log, '\n', ' ');
  return absl::UnavailableError(
      absl::StrCat("cannot ", what, ": ", std::strerror(error), ". ",
                   log.substr(log.size() - std::min(log.size(), kShown))));
}

bool HasCapability(int capability) {
  __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
  syscall(SYS_capget, &header, sets);
  return (sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability)) !=
         0;
}

// Calls `visit(key, tally)` for each entry of a hash map.
template <class Key, class Visit>
void ForEachTally(const bpf_map* map, Visit visit) {
  const int fd = bpf_map__fd(map);
  Key key;
  for (const Key* previous = nullptr;
       bpf_map_get_next_key(fd, previous, &key) == 0; previous = &key) {
    baton_tally tally;
    if (bpf_map_lookup_elem(fd, &key, &tally) == 0 &&
        (tally.count > 0 || tally.total_ns > 0)) {
      visit(key, tally);
    }
  }
}

std::vector<Culprit> ReadCulprits(const bpf_map* map) {
  std::vector<Culprit> culprits;
  ForEachTally<baton_culprit>(
      map, [&](const baton_culprit& key, const baton_tally& tally) {
        culprits.push_back({key, tally});
      });
  return culprits;
}

void AddShortTimes(const bpf_map* map, Recording& recording) {
  std::vector<baton_tally> cpus(std::max(libbpf_num_possible_cpus(), 0));
  for (uint32_t index = 0; index < BATON_METRICS * BATON_SHORT_BUCKETS;
       ++index) {
    bpf_map_lookup_elem(bpf_map__fd(map), &index, cpus.data());
    baton_tally sum = {};
    for (const baton_tally& cpu : cpus) Accumulate(sum, cpu);
    if (sum.count == 0) continue;
    const uint64_t bucket = index % BATON_SHORT_BUCKETS;
    const uint64_t shift =
        std::max<uint64_t>(bucket >> BATON_BUCKET_BITS, 1) - 1;
    const uint64_t from_ns = (bucket - (shift << BATON_BUCKET_BITS)) << shift;
    recording.histograms[index / BATON_SHORT_BUCKETS].buckets.push_back(
        {from_ns, from_ns + (uint64_t{1} << shift), sum});
  }
}

baton_counts SumCounts(const bpf_map* map) {
  using Words = std::array<uint64_t, sizeof(baton_counts) / sizeof(uint64_t)>;
  std::vector<Words> cpus(std::max(libbpf_num_possible_cpus(), 0));
  const uint32_t only = 0;
  bpf_map_lookup_elem(bpf_map__fd(map), &only, cpus.data());
  Words sum = {};
  for (const Words& cpu : cpus) {
    for (size_t i = 0; i < sum.size(); ++i) sum[i] += cpu[i];
  }
  return std::bit_cast<baton_counts>(sum);
}

// Events that the kernel skipped because their program was running already.
uint64_t SkippedRuns(const bpf_object* object) {
  uint64_t skipped = 0;
  bpf_program* program;
  bpf_object__for_each_program(program, object) {
    bpf_prog_info info = {};
    uint32_t size = sizeof(info);
    bpf_obj_get_info_by_fd(bpf_program__fd(program), &info, &size);
    skipped += info.recursion_misses;
  }
  return skipped;
}

}  // namespace

absl::Status Tracer::CheckAvailable() {
  if (!HasCapability(CAP_SYS_ADMIN) &&
      !(HasCapability(CAP_BPF) && HasCapability(CAP_PERFMON))) {
    return absl::PermissionDeniedError(
        "tracing needs root, or CAP_BPF and CAP_PERFMON (and CAP_SYS_ADMIN on "
        "recent kernels); `baton stats` and `baton dump` need no privilege");
  }
  if (access("/sys/kernel/btf/vmlinux", R_OK) != 0) {
    return absl::FailedPreconditionError(
        "tracing needs the kernel's BTF, and /sys/kernel/btf/vmlinux is "
        "missing: mount /sys, or use a kernel with CONFIG_DEBUG_INFO_BTF=y");
  }
  if (libbpf_probe_bpf_helper(BPF_PROG_TYPE_KPROBE, BPF_FUNC_get_attach_cookie,
                              nullptr) != 1 ||
      libbpf_probe_bpf_prog_type(BPF_PROG_TYPE_KPROBE, nullptr) != 1) {
    return absl::FailedPreconditionError(
        "the kernel refuses tracing programs: it is older than 5.15 or lacks "
        "CONFIG_BPF_EVENTS, or a seccomp filter or user namespace forbids "
        "them");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Tracer>> Tracer::Load(pid_t pid,
                                                     Options options) {
  libbpf_set_print(KeepWarning);
  absl::Status status = CheckAvailable();
  if (!status.ok()) return status;
  std::unique_ptr<Tracer> tracer(new Tracer(pid, std::move(options)));
  status = tracer->LoadPrograms();
  if (!status.ok()) return status;
  return tracer;
}

Tracer::Tracer(pid_t pid, Options options)
    : pid_(pid), options_(std::move(options)) {}

Tracer::~Tracer() {
  // Destroying a probe's link would disable it even though it is pinned, so
  // its descriptors are left for the process's exit to close.
  if (!pinned_) std::ranges::for_each(probes_, bpf_link__destroy);
  std::ranges::for_each(rings_, ring_buffer__free);
  if (programs_ != nullptr) trace_bpf__destroy(programs_);
}

absl::Status Tracer::LoadPrograms() {
  struct stat pid_namespace;
  if (stat(absl::StrCat("/proc/", pid_, "/ns/pid").c_str(), &pid_namespace) !=
      0) {
    return inspect::AccessError(pid_, errno);
  }
  Warnings().clear();
  programs_ = trace_bpf__open();
  if (programs_ == nullptr) return LibbpfError(errno, "open the BPF programs");
  programs_->rodata->target_namespace = pid_namespace.st_ino;
  programs_->rodata->target_pid = inspect::InnermostId(pid_);
  bpf_map__set_max_entries(programs_->maps.timeline,
                           options_.timeline ? kTimelineBytes : getpagesize());
  bpf_map__set_max_entries(programs_->maps.steps,
                           options_.steps ? kStepsBytes : getpagesize());
  programs_->rodata->want_steps = options_.steps != nullptr;
  programs_->rodata->will_pin = options_.will_pin;
  if (const int error = trace_bpf__load(programs_)) {
    return LibbpfError(-error, "load the BPF programs");
  }
  if (const int error = trace_bpf__attach(programs_)) {
    return LibbpfError(-error, "attach to the scheduler's tracepoints");
  }
  return MapRingBuffers();
}

absl::Status Tracer::MapRingBuffers() {
  const auto map = [&]<class Record>(const bpf_map* ring,
                                     std::function<void(const Record&)>& sink) {
    if (sink == nullptr) return true;
    const auto deliver = [](void* to, void* bytes, size_t size) {
      Record record = {};
      std::memcpy(&record, bytes, std::min(size, sizeof(record)));
      (*static_cast<std::function<void(const Record&)>*>(to))(record);
      return 0;
    };
    rings_.push_back(
        ring_buffer__new(bpf_map__fd(ring), deliver, &sink, nullptr));
    return rings_.back() != nullptr;
  };
  return map(programs_->maps.timeline, options_.timeline) &&
                 map(programs_->maps.steps, options_.steps)
             ? absl::OkStatus()
             : LibbpfError(errno, "map a ring buffer");
}

absl::Status Tracer::Calibrate() {
  bpf_link* link = bpf_program__attach_usdt(
      programs_->progs.calibrate, getpid(), "/proc/self/exe", "baton_tracer",
      "calibrate", nullptr);
  if (link == nullptr) return LibbpfError(errno, "measure a probe's cost");
  constexpr int kHitsPerBatch = 32;
  std::array<uint64_t, 101> batches;
  for (uint64_t& took : batches) {
    const uint64_t began = MonotonicNs();
    for (int hit = 0; hit < kHitsPerBatch; ++hit) {
      STAP_PROBE2(baton_tracer, calibrate, hit, began);
    }
    took = MonotonicNs() - began;
  }
  bpf_link__destroy(link);
  std::ranges::sort(batches);
  programs_->bss->trap_ns = batches[batches.size() / 2] / kHitsPerBatch;
  return absl::OkStatus();
}

absl::StatusOr<bool> Tracer::Attach(bpf_program* program,
                                    const std::string& file) {
  const std::string probe = bpf_program__name(program) + kProbePrefix.size();
  Warnings().clear();
  if (bpf_link* link = bpf_program__attach_usdt(
          program, pid_, file.c_str(), "baton", probe.c_str(), nullptr)) {
    probes_.push_back(link);
    return true;
  }
  if (errno == ENOENT || errno == EBADF) return false;  // EBADF: not ELF.
  return LibbpfError(errno, "attach to the probe baton:" + probe);
}

absl::Status Tracer::AttachProbesIn(const std::string& file) {
  const auto& all = programs_->progs;
  const absl::StatusOr<bool> has_run = Attach(all.baton_run, file);
  if (!has_run.ok()) return has_run.status();
  programs_->bss->all_probes = !*has_run || !options_.lean;
  bpf_program* program;
  bpf_object__for_each_program(program, programs_->obj) {
    const bool replaced =
        program == all.baton_start || program == all.baton_resume;
    if (!std::string_view(bpf_program__name(program))
             .starts_with(kProbePrefix) ||
        program == all.baton_run || (replaced && *has_run) ||
        ((program == all.baton_spawn || program == all.baton_end) &&
         !programs_->bss->all_probes)) {
      continue;
    }
    absl::Status status = Attach(program, file).status();
    if (!status.ok()) return status;
  }
  return absl::OkStatus();
}

absl::Status Tracer::AttachProbes(const std::vector<std::string>& files) {
  for (const std::string& file : files) {
    if (absl::Status status = AttachProbesIn(file); !status.ok()) return status;
    if (probes_.empty()) continue;
    // It slows every system call on the machine, and `run` tells as much.
    bpf_link__destroy(std::exchange(programs_->links.kernel_return, nullptr));
    return Calibrate();
  }
  return absl::OkStatus();
}

void Tracer::AddStartedFibers(
    const std::vector<std::pair<uint32_t, baton_started>>& fibers) {
  for (const auto& [tid, fiber] : fibers) {
    bpf_map_update_elem(bpf_map__fd(programs_->maps.started), &tid, &fiber,
                        BPF_ANY);
  }
  programs_->bss->knows_started = true;
}

void Tracer::Start() {
  start_ns_ = MonotonicNs();
  programs_->bss->want_timeline = options_.timeline != nullptr;
  programs_->bss->streaming = true;
  programs_->bss->recording = true;
}

void Tracer::Stop() {
  if (!pinned_) programs_->bss->recording = false;
  programs_->bss->want_timeline = false;
  programs_->bss->streaming = false;
  duration_ns_ += MonotonicNs() - start_ns_;
  Drain();
}

absl::Status Tracer::Pin(const std::string& directory) {
  absl::Status status = trace::Pin(*programs_->obj, directory);
  pinned_ = status.ok();
  return status;
}

void Tracer::Drain() { std::ranges::for_each(rings_, ring_buffer__consume); }

std::unique_ptr<baton_snapshot> Tracer::Snapshot(
    const baton_stack& stack) const {
  auto snapshot = std::make_unique<baton_snapshot>();
  const int fd = bpf_map__fd(programs_->maps.snapshots);
  if (bpf_map_lookup_elem(fd, &stack, snapshot.get()) != 0) return nullptr;
  return snapshot;
}

Recording Tracer::Read() const {
  Recording recording = {.has_probes = !probes_.empty(),
                         .counts_spawns = programs_->bss->all_probes,
                         .duration_ns = duration_ns_,
                         .trap_ns = programs_->bss->trap_ns,
                         .counts = SumCounts(programs_->maps.counts)};
  recording.counts.dropped += SkippedRuns(programs_->obj);

  ForEachTally<baton_bucket>(
      programs_->maps.histograms,
      [&](const baton_bucket& key, const baton_tally& tally) {
        if (tally.count == 0) return;  // It is being updated.
        recording.histograms.at(key.metric)
            .buckets.push_back({key.from_ns, key.below_ns, tally});
      });
  AddShortTimes(programs_->maps.short_times, recording);
  for (Histogram& histogram : recording.histograms) {
    std::ranges::sort(histogram.buckets, {}, &Histogram::Bucket::from_ns);
  }

  // It has only what came before the probes were attached.
  if (recording.has_probes) recording.histograms[BATON_KERNEL_SWITCH] = {};

  recording.culprits = ReadCulprits(programs_->maps.culprits);
  recording.delays = ReadCulprits(programs_->maps.delays);
  return recording;
}

}  // namespace baton::trace
