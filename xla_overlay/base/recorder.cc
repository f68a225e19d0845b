#include "xla_overlay/base/recorder.h"

namespace jaxmpi {

void Recorder::Add(const Site& site, Event event, bool is_call, bool is_overlapped) {
  const std::lock_guard<std::mutex> lock(mutex_);
  const auto [place, is_new] = places_.try_emplace(site, places_.size());
  if (is_new) records_.sums.push_back({site});
  event.place_of_site = place->second;

  Sums& sums = records_.sums[place->second];
  sums.calls += static_cast<std::uint64_t>(is_call);
  sums.bytes += event.bytes;
  sums.seconds += event.seconds;
  sums.waiting += event.waiting;
  if (is_overlapped) {
    sums.overlapped += event.seconds;
    sums.overlapped_waiting += event.waiting;
  }

  if (records_.events.size() < most_events_) return records_.events.push_back(event);
  const std::size_t latest = most_events_ / 2;
  records_.events[most_events_ - latest + records_.dropped++ % latest] = event;
}

Recorder::Records Recorder::Copy() {
  const std::lock_guard<std::mutex> lock(mutex_);
  return records_;
}

}  // namespace jaxmpi
