#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>

namespace jaxmpi {

// Detached, and deaf: signals are for the threads that the script knows of.
template <typename Work>
void StartThread(const Work& work) {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(work).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace jaxmpi
