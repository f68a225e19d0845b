#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>

namespace jaxmpi {

// It blocks all signals: those are for the threads that the script knows of.
template <typename Work>
std::thread StartThread(const char* name, const Work& work) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread thread([name, work] {
    pthread_setname_np(pthread_self(), name);
    work();
  });
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return thread;
}

}  // namespace jaxmpi
