// Every threshold, algorithm and switch that JAXMPI_TUNE can set. tuning.cc holds the defaults.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "xla_overlay/net/network.h"
#include "xla_overlay/shm/node.h"

namespace jaxmpi {

inline const std::vector<std::string> kVectorSets = {"auto", "avx512", "avx2", "portable"};

struct Tuning {
  // The defaults, but for these knobs. A choice is given by its number.
  explicit Tuning(const std::map<std::string, std::uint64_t>& changes = {});

  NodeTuning node{};
  NetworkTuning network{};
  bool pairs_by_order{};
  bool fusion{};
  std::size_t most_bytes_fused_on_node{}, most_bytes_fused_between_nodes{}, bucket_bytes{};
  std::size_t vectors{};  // In kVectorSets.
  bool huge_pages{};
  std::size_t large_buffer_bytes{}, spare_bytes{};
  int extra_threads{};
};

struct Knob {
  const char* name;
  bool is_size;
  std::uint64_t usual, least, most;
  std::vector<std::string> choices;
  const char* meaning;
  void (*set)(Tuning& tuning, std::uint64_t value);
};

const std::vector<Knob>& Knobs();

}  // namespace jaxmpi
