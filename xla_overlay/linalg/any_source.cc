#include "xla_overlay/linalg/any_source.h"

#include "xla_overlay/mpi/library.h"

namespace jaxmpi::linalg {
namespace {

using mpi::Handle;

struct {
  int (*receive)(void*, int, Handle, int, int, Handle, void*);
  int (*probe)(int, int, Handle, int*);
  int any_source, source_in_status;
} library;

// No other thread can take the message in between, as ScaLAPACK solves one problem at a time.
int Receive(void* data, int count, Handle type, int source, int tag, Handle comm, void* status) {
  if (source == library.any_source) {
    alignas(8) int found[8] = {};
    if (const int error = library.probe(source, tag, comm, found)) return error;
    source = found[library.source_in_status];
  }
  return library.receive(data, count, type, source, tag, comm, status);
}

}  // namespace

void* ReceiveFromNamedSource(std::uintptr_t receive, std::uintptr_t probe, int any_source,
                             int source_in_status) {
  library = {reinterpret_cast<decltype(library.receive)>(receive),
             reinterpret_cast<decltype(library.probe)>(probe), any_source, source_in_status};
  return reinterpret_cast<void*>(Receive);
}

}  // namespace jaxmpi::linalg
