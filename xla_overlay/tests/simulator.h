// The real group code on a made-up cluster, with one thread for each rank and one device in each.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "xla_overlay/group/member.h"
#include "xla_overlay/tests/plans.h"

namespace jaxmpi {

// For one call. Each is the most of any rank, or of any node where it says so.
struct Cost {
  std::size_t node_steps = 0, flags = 0;
  std::size_t network_steps = 0, messages_of_node = 0, bytes_of_node = 0;
  std::size_t senders_of_node = 0;
  std::size_t open_requests = 0;  // At any time so far.
};

class Simulator {
 public:
  // Ranks are bound in order: 8 to a cache, 16 to a NUMA domain and 64 to a socket.
  Simulator(const std::vector<int>& ranks_on_nodes,
            std::map<std::string, std::uint64_t> knobs = {});
  ~Simulator();

  std::size_t size() const { return ranks_.size(); }
  // Makes the call in a new run of a program, and checks its values.
  Cost Measure(const Plan& plan, bool with_pairing = false);
  // `work` gets a new run, which is paired unless it says otherwise.
  void OnEachRank(const std::function<void(Member&, const Run&)>& work, bool is_paired = true);

 private:
  struct Rank;

  const Tuning tuning_;
  Runs runs_;
  Program program_;
  std::unique_ptr<mpi::Library> library_;
  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<std::unique_ptr<Rank>> ranks_;
};

}  // namespace jaxmpi
