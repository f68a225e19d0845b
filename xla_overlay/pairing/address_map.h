// A hash table from addresses to values, in one block of memory. A step of a model has hundreds of
// arrays, and a table of linked nodes takes a tenth of a small step in cache misses.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

namespace jaxmpi {

template <typename Value>
class AddressMap {
 public:
  struct Entry {
    const void* address = nullptr;  // Null for a free one.
    Value value;
  };

  const std::vector<Entry>& entries() const { return entries_; }

  const Value* Find(const void* address) const {
    const Entry& entry = entries_[PlaceOf(address)];
    return entry.address != nullptr ? &entry.value : nullptr;
  }

  void Set(const void* address, Value value) {
    if (2 * size_ >= entries_.size()) {
      for (Entry& entry : std::exchange(entries_, std::vector<Entry>(2 * entries_.size()))) {
        if (entry.address != nullptr) entries_[PlaceOf(entry.address)] = std::move(entry);
      }
    }
    Entry& entry = entries_[PlaceOf(address)];
    size_ += entry.address == nullptr ? 1 : 0;
    entry = {address, std::move(value)};
  }

  // It must be there. Later entries move up, so that no search stops at the gap.
  void Erase(const void* address) {
    std::size_t gap = PlaceOf(address);
    for (std::size_t at = Wrap(gap + 1); entries_[at].address != nullptr; at = Wrap(at + 1)) {
      if (Wrap(at - HomeOf(entries_[at].address)) < Wrap(at - gap)) continue;
      entries_[std::exchange(gap, at)] = std::move(entries_[at]);
    }
    entries_[gap] = {};
    --size_;
  }

 private:
  std::size_t Wrap(std::size_t place) const { return place & (entries_.size() - 1); }
  std::size_t HomeOf(const void* address) const {
    return Wrap(reinterpret_cast<std::uintptr_t>(address) * 0x9e3779b97f4a7c15 >> 32);
  }
  std::size_t PlaceOf(const void* address) const {
    std::size_t at = HomeOf(address);
    while (entries_[at].address != nullptr && entries_[at].address != address) at = Wrap(at + 1);
    return at;
  }

  std::vector<Entry> entries_ = std::vector<Entry>(16);
  std::size_t size_ = 0;
};

}  // namespace jaxmpi
