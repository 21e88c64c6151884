// PlaceOfCpu on sysfs trees, which the tests expand from tables.
//
// Only the first tree was recorded from a machine. The others are reconstructed
// from the processors' core and cache counts, in the layout of the kernel's
// Documentation/ABI/*/sysfs-devices-system-cpu.

#include "kernel_shim/topology.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "gtest/gtest.h"
#include "kernel_shim/affinity.h"

namespace baton::kernel {
namespace {

namespace fs = std::filesystem;

class Topology : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(root_.data()), nullptr); }
  void TearDown() override { fs::remove_all(root_); }

  // A row is a CPU, its node, the node's cpulist, thread_siblings_list, and the
  // shared_cpu_list of each cache. A node of "-" is a kernel without NUMA.
  void Expand(const std::string& table) {
    std::istringstream rows(table);
    for (std::string row; std::getline(rows, row);) {
      std::istringstream words(row);
      std::string cpu, node, node_cpus, list;
      if (!(words >> cpu >> node >> node_cpus >> list)) continue;
      const fs::path system = root_ + "/sys/devices/system";
      const fs::path directory = system / "cpu" / ("cpu" + cpu);
      Write(directory / "topology/thread_siblings_list", list);
      for (int index = 0; words >> list; ++index) {
        Write(directory / "cache" / ("index" + std::to_string(index)) /
                  "shared_cpu_list",
              list);
      }
      if (node == "-") continue;
      node.insert(0, "node");
      Write(system / "node" / node / "cpulist", node_cpus);
      fs::create_directory_symlink("../../node/" + node, directory / node);
    }
  }

  // "CORE CACHE NODE"
  std::string Place(int cpu) const {
    const CpuPlace place = PlaceOfCpu(cpu, root_);
    return std::to_string(place.core) + " " + std::to_string(place.cache) +
           " " + std::to_string(place.node);
  }

 private:
  static void Write(const fs::path& path, const std::string& line) {
    fs::create_directories(path.parent_path());
    std::ofstream(path) << line << '\n';
  }

  std::string root_ = testing::TempDir() + "rootXXXXXX";
};

// Recorded: a KVM guest with two CPUs of an EPYC, on Linux 7.3.
TEST_F(Topology, OfASmallVirtualMachine) {
  Expand(R"(
    0  0 0-1  0  0 0 0 0-1
    1  0 0-1  1  1 1 1 0-1)");
  EXPECT_EQ(Place(0), "0 0 0");
  EXPECT_EQ(Place(1), "1 0 0");
}

// Reconstructed: six of the 96 CPUs of two Xeon 8275CL.
TEST_F(Topology, OfTwoSocketsWithSmt) {
  Expand(R"(
     0  0 0-23,48-71   0,48   0,48  0,48  0,48  0-23,48-71
    23  0 0-23,48-71   23,71  23,71 23,71 23,71 0-23,48-71
    24  1 24-47,72-95  24,72  24,72 24,72 24,72 24-47,72-95
    48  0 0-23,48-71   0,48   0,48  0,48  0,48  0-23,48-71
    72  1 24-47,72-95  24,72  24,72 24,72 24,72 24-47,72-95
    95  1 24-47,72-95  47,95  47,95 47,95 47,95 24-47,72-95)");
  EXPECT_EQ(Place(0), "0 0 0");
  EXPECT_EQ(Place(48), Place(0));
  EXPECT_EQ(Place(23), "23 0 0");
  EXPECT_EQ(Place(24), "24 24 1");
  EXPECT_EQ(Place(72), Place(24));
  EXPECT_EQ(Place(95), "47 24 1");
}

// Reconstructed: five of the 96 CPUs of two EPYC 7352, with three cores an L3.
TEST_F(Topology, OfSeveralCachesInANode) {
  Expand(R"(
     0  0 0-23,48-71   0,48   0,48  0,48  0,48  0-2,48-50
     2  0 0-23,48-71   2,50   2,50  2,50  2,50  0-2,48-50
     3  0 0-23,48-71   3,51   3,51  3,51  3,51  3-5,51-53
    53  0 0-23,48-71   5,53   5,53  5,53  5,53  3-5,51-53
    95  1 24-47,72-95  47,95  47,95 47,95 47,95 45-47,93-95)");
  EXPECT_EQ(Place(0), "0 0 0");
  EXPECT_EQ(Place(2), "2 0 0");
  EXPECT_EQ(Place(3), "3 3 0");
  EXPECT_EQ(Place(53), "5 3 0");
  EXPECT_EQ(Place(95), "47 45 1");
}

// Reconstructed: three of the 64 CPUs of a Graviton2.
TEST_F(Topology, WithoutSmt) {
  Expand(R"(
     0  0 0-63  0   0  0  0  0-63
     1  0 0-63  1   1  1  1  0-63
    63  0 0-63  63  63 63 63 0-63)");
  EXPECT_EQ(Place(0), "0 0 0");
  EXPECT_EQ(Place(1), "1 0 0");
  EXPECT_EQ(Place(63), "63 0 0");
}

TEST_F(Topology, WithoutSysfs) {
  EXPECT_EQ(Place(0), "0 0 0");
  EXPECT_EQ(Place(5), "5 0 0");
}

TEST_F(Topology, WithoutCachesHasOneForEachNode) {
  Expand(R"(
    1  0  0-3  0-1
    7  12 4-7  6-7)");
  EXPECT_EQ(Place(1), "0 0 0");
  EXPECT_EQ(Place(7), "6 4 12");
}

TEST_F(Topology, WithoutNumaOrAnL3) {
  Expand("5  - -  5  5 5 4-7");
  EXPECT_EQ(Place(5), "5 4 0");
}

TEST_F(Topology, IgnoresWhatItCannotParse) {
  Expand("3  x y  -1  99999999999");
  EXPECT_EQ(Place(3), "3 0 0");
}

TEST(ThisMachine, NamesCoresAndCachesAfterTheirLowestCpus) {
  const CpuSet allowed = CpuSet::Of(0);
  for (int i = 0; i < allowed.Count(); ++i) {
    const CpuPlace place = PlaceOfCpu(allowed.Nth(i));
    EXPECT_LE(place.core, allowed.Nth(i));
    EXPECT_EQ(PlaceOfCpu(place.core).core, place.core);
    EXPECT_EQ(PlaceOfCpu(place.cache).cache, place.cache);
  }
}

}  // namespace
}  // namespace baton::kernel
