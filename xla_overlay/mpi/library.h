// An MPI library of any of the three ABIs, loaded at run time.
//
// Any thread may call any method. Below MPI_THREAD_MULTIPLE the calls take turns, which is safe
// because none but the collectives wait, and those are used only when `concurrent()`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>

namespace jaxmpi::mpi {

// An `int` in the MPICH ABI and a pointer in the others. On little-endian Linux both travel in one
// 64-bit register or stack slot, so one signature serves all three.
using Handle = std::uintptr_t;

enum class Number : std::uint8_t { kInt32, kInt64, kFloat, kDouble };

// The constants of one ABI by name, as the table in _bootstrap/mpi/abi.py gives them.
using Abi = std::map<std::string, std::int64_t>;
// The address of a function, as _bootstrap/mpi/library.py finds it.
using Resolver = std::function<Handle(const char* function)>;

class Library {
 public:
  Library(const Resolver& resolve, const Abi& abi);

  // Starts MPI unless it runs already, and learns the thread level.
  void Start(bool want_concurrent = true);
  void Finalize();
  // Has `action` called at the start of MPI_Finalize, whoever calls that. It must live until then.
  void BeforeFinalize(std::function<void()>& action);
  void Abort(int status) const;

  bool concurrent() const { return concurrent_; }
  bool finalized() const;
  Handle world() const { return constants_.world; }
  int MaxTag();

  Handle Send(const void* data, int bytes, int rank, int tag, Handle comm);
  // Completes only once the message has been received.
  Handle SendConfirmed(const void* data, int bytes, int rank, int tag, Handle comm);
  Handle Receive(void* data, int bytes, int rank, int tag, Handle comm);
  // Takes a short message that has arrived from any rank, if there is one. One thread at a time.
  bool TakeFromAny(void* data, int bytes, int tag, Handle comm);
  Handle Barrier(Handle comm);
  void Sum(const void* in, void* out, int count, Number number, Handle comm);
  // These take a count for each rank. The first two work in place; a sum ends up at the start.
  void SumAndScatter(void* data, const int* counts, Number number, Handle comm);
  void AllGather(void* data, const int* counts, const int* starts, Handle comm);
  void AllToAll(const void* in, void* out, const int* counts, const int* starts, Handle comm);
  bool Test(Handle& request);

 private:
  struct Constants {
    explicit Constants(const Abi& abi);

    Handle world, self, byte, sum, numbers[4], in_place, status_ignore;
    int any_source, source_in_status, tag_limit_key, thread_serialized, thread_multiple;
  };

  template <typename... Arguments>
  struct Function {
    const char* name;
    int (*address)(Arguments...) = nullptr;
  };

  template <typename Callee, typename... Arguments>
  void Call(const Callee& function, Arguments... arguments);

  const Constants constants_;
  bool concurrent_ = false;
  std::mutex turn_;

  Function<int*> initialized_{"MPI_Initialized"}, finalized_{"MPI_Finalized"};
  Function<int*> query_thread_{"MPI_Query_thread"};
  Function<int*, char***, int, int*> init_thread_{"MPI_Init_thread"};
  Function<> finalize_{"MPI_Finalize"};
  Function<Handle, int> abort_{"MPI_Abort"};
  Function<int, char*, int*> error_string_{"MPI_Error_string"};
  Function<Handle, int, int**, int*> get_attribute_{"MPI_Comm_get_attr"};
  Function<const void*, int, Handle, int, int, Handle, Handle*> isend_{"MPI_Isend"},
      issend_{"MPI_Issend"};
  Function<void*, int, Handle, int, int, Handle, Handle*> irecv_{"MPI_Irecv"};
  Function<Handle, Handle*> ibarrier_{"MPI_Ibarrier"};
  Function<Handle, void*, int, Handle, Handle, Handle> allreduce_{"MPI_Allreduce"};
  using Ints = const int*;
  Function<Handle, void*, Ints, Handle, Handle, Handle> reduce_scatter_{"MPI_Reduce_scatter"};
  Function<Handle, int, Handle, void*, Ints, Ints, Handle, Handle> allgather_{"MPI_Allgatherv"};
  Function<const void*, Ints, Ints, Handle, void*, Ints, Ints, Handle, Handle> alltoall_{
      "MPI_Alltoallv"};
  Function<Handle*, int*, Handle> test_{"MPI_Test"};
  Function<int, int, Handle, int*, int*> iprobe_{"MPI_Iprobe"};
  using CopyAttribute = int (*)(Handle, int, void*, void*, void*, int*);
  using DeleteAttribute = int (*)(Handle, int, void*, void*);
  Function<CopyAttribute, DeleteAttribute, int*, void*> create_key_{"MPI_Comm_create_keyval"};
  Function<Handle, int, void*> set_attribute_{"MPI_Comm_set_attr"};
};

}  // namespace jaxmpi::mpi
