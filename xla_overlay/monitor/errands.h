// What the native code asks of python/jaxmpi/_runtime/clerk.py. It never waits for the GIL itself:
// it rings a bell, and goes on without the answer if that takes too long.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <set>
#include <string>

namespace jaxmpi {

class Errands {
 public:
  Errands();
  ~Errands();
  Errands(const Errands&) = delete;
  Errands& operator=(const Errands&) = delete;

  int bell() const { return bell_; }  // An eventfd.

  // Returns the answer. It is empty at once for an errand that is not on offer.
  std::string Run(const std::string& errand);

  void Offer(std::set<std::string> errands);
  std::set<std::string> Take();
  void Answer(const std::string& errand, std::string text);

 private:
  const int bell_;
  std::mutex mutex_;
  std::condition_variable answered_;
  std::set<std::string> offered_, asked_;
  std::map<std::string, std::string> answers_;
};

}  // namespace jaxmpi
