// What a profile knows of one process's calls: totals for all, and the times of the first and the
// latest. Thread-safe.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <tuple>
#include <vector>

#include "xla_overlay/base/wait.h"

namespace jaxmpi {

// The calls of one kind that one program makes on one device, in one group.
struct Site {
  static Site Of(const Task& task, const Layout& layout) {
    return {task.run.program, task.asked.kind, layout.key.low, layout.devices[layout.me].index};
  }
  bool operator<(const Site& other) const {
    return std::tie(program, kind, group, device) <
           std::tie(other.program, other.kind, other.group, other.device);
  }

  const Program* program;  // May be null.
  Kind kind;
  std::uint64_t group;
  int device;
};

class Recorder {
 public:
  struct Sums {
    Site site;
    std::uint64_t calls = 0, bytes = 0;
    double seconds = 0, waiting = 0;
    double overlapped = 0, overlapped_waiting = 0;  // The parts during which the device computed.
  };
  // python/jaxmpi/_runtime/report/profile/part.py reads these as bytes.
  struct Event {
    double start, seconds, waiting;
    std::uint64_t bytes, place_of_site;
  };
  struct Records {
    std::vector<Sums> sums;
    std::vector<Event> events;
    std::uint64_t dropped = 0;
  };

  explicit Recorder(std::size_t most_events) : most_events_(most_events) {}

  // Pairing a run adds its time, but is no call.
  void Add(const Site& site, Event event, bool is_call, bool is_overlapped);
  Records Copy();

 private:
  const std::size_t most_events_;
  std::mutex mutex_;
  std::map<Site, std::size_t> places_;
  Records records_;
};

}  // namespace jaxmpi
