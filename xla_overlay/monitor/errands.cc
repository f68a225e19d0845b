#include "xla_overlay/monitor/errands.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <chrono>
#include <utility>

namespace jaxmpi {

constexpr std::chrono::seconds kLongestErrand{4};

Errands::Errands() : bell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {}
Errands::~Errands() { close(bell_); }

std::string Errands::Run(const std::string& errand) {
  std::unique_lock<std::mutex> lock(mutex_);
  if (offered_.count(errand) == 0) return "";
  answers_.erase(errand);
  asked_.insert(errand);
  eventfd_write(bell_, 1);
  const bool is_answered =
      answered_.wait_for(lock, kLongestErrand, [&] { return answers_.count(errand) != 0; });
  return is_answered ? answers_[errand] : "";
}

void Errands::Offer(std::set<std::string> errands) {
  const std::lock_guard<std::mutex> lock(mutex_);
  offered_ = std::move(errands);
}

std::set<std::string> Errands::Take() {
  const std::lock_guard<std::mutex> lock(mutex_);
  return std::exchange(asked_, {});
}

void Errands::Answer(const std::string& errand, std::string text) {
  const std::lock_guard<std::mutex> lock(mutex_);
  answers_[errand] = std::move(text);
  answered_.notify_all();
}

}  // namespace jaxmpi
