// The memory that the processes of one node share.
//
// It is one sparse, nameless file (a memfd): it takes no room in /dev/shm, and is gone with its
// last process however that ends. Groups find their region in a table, so forming one needs no
// message.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "xla_overlay/base/layout.h"

namespace jaxmpi {

struct Region {
  std::byte* data = nullptr;
  std::size_t offset = 0;  // In the file.
  std::size_t bytes = 0;
};

class Arena {
 public:
  static int CreateFile();

  explicit Arena(int file);  // Keeps a descriptor of its own.
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // The same zeroed region for every caller with this key.
  Region Find(GroupKey key, std::size_t bytes);

  // Backs part of a region with memory near the calling core: an error now, not SIGBUS later.
  void Commit(const Region& region, const std::byte* start, std::size_t bytes) const;
  void Release(const Region& region, const std::byte* start, std::size_t bytes) const;

  // A part of the file that nobody maps, for `Write` and `Read`. Returns its offset.
  std::size_t Reserve(std::size_t bytes) const;
  void Write(std::size_t offset, const std::string& text) const;
  std::string Read(std::size_t offset, std::size_t bytes) const;

 private:
  struct Header;

  void CheckRoom(std::size_t end) const;
  Region Map(std::size_t offset, std::size_t bytes) const;
  std::size_t Allocate(GroupKey key, std::size_t bytes) const;
  Header& header() const;

  int file_;
  std::size_t file_bytes_ = 0;
  Region front_;
  std::mutex mutex_;
  std::map<GroupKey, Region> regions_;
};

}  // namespace jaxmpi
