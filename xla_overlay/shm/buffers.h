// Takes memory back from groups that a script no longer uses. Thread-safe.
//
// It does so only when further groups need some, so a script that keeps to its meshes never pays.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <mutex>

namespace jaxmpi {

class Buffers {
 public:
  // `release` does so, and returns true, if the holder has made no call since it was last asked.
  void Add(const void* holder, std::function<bool()> release) {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (++added_ % kBetweenSweeps == 0) {
      for (auto each = holders_.begin(); each != holders_.end();)
        each = each->second() ? holders_.erase(each) : std::next(each);
    }
    holders_[holder] = std::move(release);
  }

  void Remove(const void* holder) {
    const std::lock_guard<std::mutex> lock(mutex_);
    holders_.erase(holder);
  }

 private:
  static constexpr std::size_t kBetweenSweeps = 32;

  std::mutex mutex_;
  std::map<const void*, std::function<bool()>> holders_;
  std::size_t added_ = 0;
};

}  // namespace jaxmpi
