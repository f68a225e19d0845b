// The groups of devices that an executable's calls name by number.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "xla_overlay/monitor/job.h"

namespace jaxmpi::ffi {

// One device's part in one way of grouping the devices.
class Route {
 public:
  Route(std::vector<Device> group, int index, int source, std::vector<std::int64_t> targets)
      : source(source), targets(std::move(targets)), group_(std::move(group)), index_(index) {}
  Route(const Route& other) : Route(other.group_, other.index_, other.source, other.targets) {}
  Route& operator=(const Route&) = delete;

  // A group takes memory, so it is formed only when it is used.
  Member& MemberIn(Job& job) const {
    Member* member = member_.load(std::memory_order_acquire);
    if (member == nullptr) member_ = member = &job.Join(group_, index_);
    return *member;
  }

  const int source;  // These two are a permute's.
  const std::vector<std::int64_t> targets;

 private:
  const std::vector<Device> group_;
  const int index_;
  mutable std::atomic<Member*> member_{nullptr};
};

}  // namespace jaxmpi::ffi

namespace jaxmpi {

struct Routes {
  std::map<int, std::vector<ffi::Route>> by_device;  // By the ids of the local devices.
};

}  // namespace jaxmpi
