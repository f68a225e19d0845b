// Ends a failed job from any thread, by the means that this process has so far. While it starts it
// has only its launcher, and on gloo under a batch system it never gets a Job. Thread-safe.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "xla_overlay/base/clock.h"

namespace jaxmpi {

class FailureTree;
class Job;

namespace ending {

// The coordinator's process goes last, or JAX would abort the others with an error of its own.
inline constexpr Seconds kCoordinatorStays{0.5};

// What these are given must last as long as the process.
void NoteJob(Job& job);
void NoteTree(FailureTree& tree);
// `ask` takes the status. It is Python's, so it may never get to run. Once there is a job, it is
// used only `before_mpi`, for a launcher under which MPI_Abort loses the status.
void NoteLauncher(std::function<void(int)> ask, bool before_mpi);

// Null if there is none.
FailureTree* Tree();
// False while failures are left to JAX.
bool IsInCharge();
// The processes as the user knows them, such as "rank 3".
std::string NameOf(const std::vector<int>& processes);

// True for the first failure that is known here, which is the one to print.
bool Claim(int status);
// To end all ranks, through MPI if that runs. It returns if there is nobody to ask.
void AskLauncher(int status);
[[noreturn]] void End(int status, const std::string& cause);

}  // namespace ending
}  // namespace jaxmpi
