#include "xla_overlay/tests/fake_mpi.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <vector>

#include "xla_overlay/tests/check.h"

namespace jaxmpi::fake_mpi {
namespace {

using mpi::Handle;

// A longer message waits for its receive, as in a real library. So a wrong order deadlocks.
constexpr int kEagerBytes = 4096;
constexpr int kControlTag = 0;

struct Request {
  int owner;
  bool done = false;
};

struct Message {
  int source, tag;
  std::vector<std::byte> copy;  // Unless its sender waits.
  const std::byte* data;
  int bytes;
  Request* waiting;
};

struct Posted {
  int source, tag;
  std::byte* data;
  int room;
  Request* request;
};

struct Rank {
  std::list<Message> unexpected;
  std::list<Posted> posted;
  std::size_t open_requests = 0;
  Counts counts;
};

std::mutex mutex;
std::vector<Rank> ranks;

Request* Open(Handle comm, Handle* handle) {
  Rank& rank = ranks[comm];
  rank.counts.most_open_requests = std::max(rank.counts.most_open_requests, ++rank.open_requests);
  auto* request = new Request{static_cast<int>(comm)};
  *handle = reinterpret_cast<Handle>(request);
  return request;
}

void Deliver(const Message& message, const Posted& receive) {
  CHECK(message.bytes <= receive.room, "a message of ", message.bytes, " bytes is truncated");
  std::copy_n(message.data, message.bytes, receive.data);
  receive.request->done = true;
  if (message.waiting != nullptr) message.waiting->done = true;
}

template <typename List>
auto FindIn(List& list, int source, int tag) {
  return std::find_if(list.begin(), list.end(),
                      [&](const auto& each) { return each.source == source && each.tag == tag; });
}

int Send(const void* data, int bytes, int target, int tag, Handle comm, Handle* handle,
         bool waits) {
  const std::lock_guard<std::mutex> lock(mutex);
  Message message{static_cast<int>(comm), tag, {}, static_cast<const std::byte*>(data), bytes,
                  Open(comm, handle)};
  if (tag != kControlTag) {
    ranks[comm].counts.messages += 1;
    ranks[comm].counts.bytes += bytes;
  }
  Rank& rank = ranks[target];
  if (const auto receive = FindIn(rank.posted, message.source, tag); receive != rank.posted.end()) {
    Deliver(message, *receive);
    rank.posted.erase(receive);
    return 0;
  }
  if (!waits) {
    message.copy.assign(message.data, message.data + bytes);
    message.data = message.copy.data();
    message.waiting->done = true;
    message.waiting = nullptr;
  }
  rank.unexpected.push_back(std::move(message));
  return 0;
}

int Answer(int* out, bool value) {
  *out = static_cast<int>(value);
  return 0;
}

}  // namespace

std::unique_ptr<mpi::Library> Start(std::size_t count) {
  ranks.assign(count, {});
  mpi::Abi abi{{"any_source", -1}};
  for (const char* name : {"world", "self", "byte", "sum", "int32", "int64", "float32", "float64",
                           "in_place", "status_ignore", "source_in_status", "tag_limit_key",
                           "thread_serialized", "thread_multiple"}) {
    abi[name] = 0;
  }
  auto library = std::make_unique<mpi::Library>(InThisProgram, abi);
  library->Start();
  return library;
}

Counts CountsOf(int rank) {
  const std::lock_guard<std::mutex> lock(mutex);
  return ranks[rank].counts;
}

extern "C" {

int MPI_Isend(const void* data, int bytes, Handle, int target, int tag, Handle comm, Handle* out) {
  return Send(data, bytes, target, tag, comm, out, /*waits=*/bytes > kEagerBytes);
}

int MPI_Issend(const void* data, int bytes, Handle, int target, int tag, Handle comm, Handle* out) {
  return Send(data, bytes, target, tag, comm, out, /*waits=*/true);
}

int MPI_Irecv(void* data, int room, Handle, int source, int tag, Handle comm, Handle* out) {
  const std::lock_guard<std::mutex> lock(mutex);
  Rank& rank = ranks[comm];
  const Posted receive{source, tag, static_cast<std::byte*>(data), room, Open(comm, out)};
  if (const auto message = FindIn(rank.unexpected, source, tag); message != rank.unexpected.end()) {
    Deliver(*message, receive);
    rank.unexpected.erase(message);
  } else {
    rank.posted.push_back(receive);
  }
  return 0;
}

int MPI_Iprobe(int, int tag, Handle comm, int* arrived, int* source) {
  const std::lock_guard<std::mutex> lock(mutex);
  for (const Message& message : ranks[comm].unexpected) {
    if (message.tag != tag) continue;
    *source = message.source;
    return Answer(arrived, true);
  }
  return Answer(arrived, false);
}

int MPI_Test(const Handle* handle, int* done, Handle) {
  const std::lock_guard<std::mutex> lock(mutex);
  const auto* request = reinterpret_cast<Request*>(*handle);
  if (!request->done) return Answer(done, false);
  --ranks[request->owner].open_requests;
  delete request;
  return Answer(done, true);
}

int MPI_Initialized(int* flag) { return Answer(flag, true); }
int MPI_Query_thread(int* level) { return Answer(level, true); }
int MPI_Comm_get_attr(Handle, int, int**, int* found) { return Answer(found, false); }

}  // extern "C"

}  // namespace jaxmpi::fake_mpi
