// The memory that the processes of one node share.
//
// It is one sparse, nameless file (a memfd): it takes no room in /dev/shm, and is gone with its
// last process however that ends. Groups find their region in a table, so forming one needs no
// message.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "xla_overlay/base/wait.h"

namespace jaxmpi {

struct Region {
  std::byte* data = nullptr;
  std::size_t offset = 0;  // In the file.
  std::size_t bytes = 0;
};

class Arena {
 public:
  struct alignas(128) ProcessRecord {
    pthread_mutex_t life;  // Robust: the kernel releases it when its holder dies.
    std::atomic<bool> holds_life;
    std::atomic<bool> may_exit;
    std::atomic<bool> recalled;
    std::atomic<bool> interrupted;
    std::atomic<bool> script_ended;
    std::atomic<std::uint32_t> farewells;
  };

  static int CreateFile();

  Arena(int file, std::size_t process_count);  // Keeps a descriptor of its own.
  ~Arena();
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;

  // The same zeroed region for every caller with this key.
  Region Find(GroupKey key, std::size_t bytes);

  // Backs part of a region with memory near the calling core: an error now, not SIGBUS later.
  void Commit(const Region& region, const std::byte* start, std::size_t bytes) const;

  ProcessRecord& record(int process) const;

  // True for the first caller on the node, whose cause is the one worth printing.
  bool ClaimFailure(int status) const;
  int failure_status() const;  // That caller's.
  // True unless a caller on the node has had true within the ballot's period.
  bool ClaimReport(const Ballot& ballot) const;

 private:
  struct Header;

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
