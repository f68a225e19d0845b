#include "xla_overlay/mpi/library.h"

#include "xla_overlay/base/error.h"

namespace jaxmpi::mpi {

static_assert(sizeof(Handle) == 8 && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);

Library::Constants::Constants(const Abi& abi)
    : world(abi.at("world")),
      self(abi.at("self")),
      byte(abi.at("byte")),
      sum(abi.at("sum")),
      numbers{static_cast<Handle>(abi.at("int32")), static_cast<Handle>(abi.at("int64")),
              static_cast<Handle>(abi.at("float32")), static_cast<Handle>(abi.at("float64"))},
      in_place(abi.at("in_place")),
      status_ignore(abi.at("status_ignore")),
      any_source(static_cast<int>(abi.at("any_source"))),
      source_in_status(static_cast<int>(abi.at("source_in_status"))),
      tag_limit_key(static_cast<int>(abi.at("tag_limit_key"))),
      thread_serialized(static_cast<int>(abi.at("thread_serialized"))),
      thread_multiple(static_cast<int>(abi.at("thread_multiple"))) {}

Library::Library(const Resolver& resolve, const Abi& abi) : constants_(abi) {
  const auto bind = [&](auto&... functions) {
    ((functions.address = reinterpret_cast<decltype(functions.address)>(resolve(functions.name))),
     ...);
  };
  bind(initialized_, finalized_, query_thread_, init_thread_, finalize_, abort_, error_string_,
       get_attribute_, isend_, issend_, irecv_, ibarrier_, allreduce_, reduce_scatter_, allgather_,
       alltoall_, test_, iprobe_, create_key_, set_attribute_);
}

template <typename Callee, typename... Arguments>
void Library::Call(const Callee& function, Arguments... arguments) {
  std::unique_lock<std::mutex> lock(turn_, std::defer_lock);
  if (!concurrent_) lock.lock();
  const int code = function.address(arguments...);
  if (code == 0) return;
  char text[8192] = "";
  int length = 0;
  error_string_.address(code, text, &length);
  Throw(function.name, " failed: ", text);
}

void Library::Start(bool want_concurrent) {
  int running = 0;
  int level = 0;
  Call(initialized_, &running);
  if (running == 0) {
    const int wanted = want_concurrent ? constants_.thread_multiple : constants_.thread_serialized;
    Call(init_thread_, nullptr, nullptr, wanted, &level);
  }
  Call(query_thread_, &level);
  concurrent_ = want_concurrent && level >= constants_.thread_multiple;
}

void Library::Finalize() { Call(finalize_); }

// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
void Library::BeforeFinalize(std::function<void()>& action) {
  const CopyAttribute never = [](Handle, int, void*, void*, void*, int* copied) {
    return *copied = 0;
  };
  const DeleteAttribute call = [](Handle, int, void* value, void*) {
    (*static_cast<std::function<void()>*>(value))();
    return 0;
  };
  int key = 0;
  Call(create_key_, never, call, &key, nullptr);
  Call(set_attribute_, constants_.self, key, &action);
}

// Takes no turn: the thread that has it may be the one that is stuck.
void Library::Abort(int status) const { abort_.address(constants_.world, status); }

bool Library::finalized() const {
  int flag = 0;
  finalized_.address(&flag);
  return flag != 0;
}

int Library::MaxTag() {
  constexpr int kLeastAllowed = 32767;
  int* value = nullptr;
  int found = 0;
  Call(get_attribute_, constants_.world, constants_.tag_limit_key, &value, &found);
  return found != 0 && value != nullptr ? *value : kLeastAllowed;
}

Handle Library::Send(const void* data, int bytes, int rank, int tag, Handle comm) {
  Handle request = 0;
  Call(isend_, data, bytes, constants_.byte, rank, tag, comm, &request);
  return request;
}

Handle Library::SendConfirmed(const void* data, int bytes, int rank, int tag, Handle comm) {
  Handle request = 0;
  Call(issend_, data, bytes, constants_.byte, rank, tag, comm, &request);
  return request;
}

Handle Library::Receive(void* data, int bytes, int rank, int tag, Handle comm) {
  Handle request = 0;
  Call(irecv_, data, bytes, constants_.byte, rank, tag, comm, &request);
  return request;
}

// Not a standing receive from any source: MPICH 5 on UCX loses a message that such a receive finds
// already waiting.
bool Library::TakeFromAny(void* data, int bytes, int tag, Handle comm) {
  int arrived = 0;
  alignas(8) int status[8] = {};
  Call(iprobe_, constants_.any_source, tag, comm, &arrived, status);
  if (arrived == 0) return false;
  Handle request = Receive(data, bytes, status[constants_.source_in_status], tag, comm);
  while (!Test(request)) {
  }
  return true;
}

Handle Library::Barrier(Handle comm) {
  Handle request = 0;
  Call(ibarrier_, comm, &request);
  return request;
}

void Library::Sum(const void* in, void* out, int count, Number number, Handle comm) {
  Call(allreduce_, in == out ? constants_.in_place : reinterpret_cast<Handle>(in), out, count,
       constants_.numbers[static_cast<int>(number)], constants_.sum, comm);
}

void Library::SumAndScatter(void* data, const int* counts, Number number, Handle comm) {
  Call(reduce_scatter_, constants_.in_place, data, counts,
       constants_.numbers[static_cast<int>(number)], constants_.sum, comm);
}

void Library::AllGather(void* data, const int* counts, const int* starts, Handle comm) {
  Call(allgather_, constants_.in_place, 0, constants_.byte, data, counts, starts, constants_.byte,
       comm);
}

void Library::AllToAll(const void* in, void* out, const int* counts, const int* starts,
                       Handle comm) {
  Call(alltoall_, in, counts, starts, constants_.byte, out, counts, starts, constants_.byte, comm);
}

bool Library::Test(Handle& request) {
  int done = 0;
  Call(test_, &request, &done, constants_.status_ignore);
  return done != 0;
}

}  // namespace jaxmpi::mpi
