// An MPI tag for each pair of a group's members. Thread-safe.
//
// The sender picks a tag that it has not yet used towards that process, and announces it. So only
// the two take part, and no two pairs' messages ever match.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "xla_overlay/base/error.h"
#include "xla_overlay/net/mpi_control.h"

namespace jaxmpi {

class Tags {
 public:
  Tags(MpiControl& control, int max_tag) : control_(control), max_tag_(max_tag) {
    control.On(Subject::kTag, [this](const ControlChannel::Header& header, const std::string&) {
      const std::lock_guard<std::mutex> lock(mutex_);
      heard_[header.key] = static_cast<int>(header.value);
    });
  }

  int Announce(GroupKey pair, int rank) {
    std::unique_lock<std::mutex> lock(mutex_);
    int& last = last_towards_[rank];
    if (last == max_tag_) {
      Throw("all ", max_tag_, " MPI tags towards rank ", rank, " are in use; reuse meshes");
    }
    const int tag = ++last;
    lock.unlock();
    control_.Send(rank, Subject::kTag, tag, pair);
    return tag;
  }

  // Whether the receiver has heard of it.
  bool IsAnnounced(GroupKey pair) {
    control_.Poll();
    return control_.IsDelivered(pair);
  }

  std::optional<int> Take(GroupKey pair) {
    control_.Poll();
    const std::lock_guard<std::mutex> lock(mutex_);
    const auto entry = heard_.extract(pair);
    return entry ? std::optional<int>(entry.mapped()) : std::nullopt;
  }

 private:
  MpiControl& control_;
  const int max_tag_;
  std::mutex mutex_;
  std::map<int, int> last_towards_;
  std::map<GroupKey, int> heard_;
};

}  // namespace jaxmpi
