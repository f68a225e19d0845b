#include "xla_overlay/jaxlib/jaxlib.h"

#include <algorithm>
#include <utility>

#include "xla_overlay/base/error.h"
#include "xla_overlay/jaxlib/allocator.h"
#include "xla_overlay/jaxlib/heartbeat.h"
#include "xla_overlay/jaxlib/image.h"
#include "xla_overlay/jaxlib/launches.h"
#include "xla_overlay/jaxlib/pools.h"
#include "xla_overlay/jaxlib/thunks.h"
#include "xla_overlay/jaxlib/wrappers.h"

namespace jaxmpi::attach {
namespace {

// Slots move between releases, so one is found by what it holds.
void** FindSlot(const Image& image, const Symbol& table, const Symbol& method, void* wrapper) {
  void** const first = image.Locate<void**>(table);
  void** const last = first + table.size / sizeof(void*);
  const auto holds_method = [&, address = image.Locate<void*>(method)](void* entry) {
    return entry == address || entry == wrapper;
  };
  if (std::count_if(first, last, holds_method) != 1) Throw("a virtual table lacks a method");
  return std::find_if(first, last, holds_method);
}

template <typename Function>
Function LocateIfFound(const Image& image, const Symbol& symbol) {
  return symbol.address == 0 ? nullptr : image.Locate<Function>(symbol);
}

void* AnyWrapperFor(xla::SymbolIndex method) {
  if (method == xla::kAllReduceThunk) return AllReduceWrapper();
  if (method < xla::kExecute) return WrapperFor(method);
  return method == xla::kSchedule ? PoolWrapper() : LaunchWrapperFor(method);
}

void Restart(const std::string& path, const Symbol& init, const Symbol& started) {
  const Image image(path);
  const auto start = image.Locate<void (*)()>(init);
  *image.Locate<bool*>(started) = false;
  start();
}

}  // namespace

Jaxlib::Jaxlib(const std::string& path)
    : Jaxlib(path, FindSymbolsInFile(path, {std::begin(xla::kPatterns), std::end(xla::kPatterns)},
                                     xla::kBuffersOfThunk)) {}

Jaxlib::Jaxlib(std::string path, std::vector<Symbol> symbols)
    : path_(std::move(path)), symbols_(std::move(symbols)) {
  for (int index = 0; index < xla::kSymbolCount; ++index) {
    const Symbol& symbol = symbols_.at(index);
    if (index >= xla::kBuffersOfThunk && symbol.address == 0) continue;
    const bool is_table = xla::kPatterns[index].substr(0, 4) == "_ZTV";
    const bool is_flag = index == xla::kTrampolineStarted;
    if (symbol.is_function == (is_table || is_flag) || (is_flag && symbol.size != 1) ||
        (is_table && symbol.address % sizeof(void*) != 0)) {
      Throw(xla::kPatterns[index], " is not what it used to be");
    }
  }
}

void Jaxlib::StartTrampoline() const {
  Restart(path_, symbols_[xla::kTrampolineInit], symbols_[xla::kTrampolineStarted]);
}

void StartTrampolineOf(const std::string& path) {
  const std::vector<Symbol> found = FindSymbolsInFile(
      path, {xla::kPatterns[xla::kTrampolineInit], xla::kPatterns[xla::kTrampolineStarted]});
  if (!found[0].is_function || found[1].is_function || found[1].size != 1) {
    Throw("its MPItrampoline is not what it used to be");
  }
  Restart(path, found[0], found[1]);
}

void Jaxlib::Attach() const {
  const Image image(path_);
  std::vector<Patch> patches;
  for (int index = xla::kCreateCommunicators; index <= xla::kSchedule; ++index) {
    const auto method = static_cast<xla::SymbolIndex>(index);
    void* const wrapper = AnyWrapperFor(method);
    patches.push_back(
        {FindSlot(image, symbols_[xla::TableOf(method)], symbols_[index], wrapper), wrapper});
  }
  const Patch allocate{image.ImportOf(xla::kAllocate), reinterpret_cast<void*>(Allocate)};
  const Patch free{image.ImportOf(xla::kFree), reinterpret_cast<void*>(Free)};
  if (allocate.slot != nullptr && free.slot != nullptr)
    patches.insert(patches.end(), {allocate, free});
  if (void** write = image.ImportOf(xla::kWrite))
    patches.push_back({write, reinterpret_cast<void*>(WriteLog)});
  ThunkOriginals thunks;
  thunks.all_reduce = image.Locate<xla::RunThunk>(symbols_[xla::kAllReduceThunk]);
  thunks.buffers = LocateIfFound<xla::BuffersOfThunk>(image, symbols_[xla::kBuffersOfThunk]);
  thunks.release_event = LocateIfFound<xla::ReleaseEvent>(image, symbols_[xla::kRelease]);
  const auto wrap_thunk = [&](int table, void* wrapper) {
    const Symbol& method = symbols_[table + 1];
    patches.push_back({FindSlot(image, symbols_[table], method, wrapper), wrapper});
    return image.Locate<xla::RunThunk>(method);
  };
  for (int kind = 0; kind < xla::kOtherCollectives; ++kind) {
    thunks.collectives[kind] =
        wrap_thunk(xla::kFirstCollective + 2 * kind, CollectiveWrapper(kind));
  }
  for (int kind = 0; kind < xla::kKindsOfProduct; ++kind) {
    const int table = xla::kFirstProduct + 2 * kind;
    if (symbols_[table].address == 0 || symbols_[table + 1].address == 0 || !thunks.release_event)
      continue;
    thunks.products[kind] = wrap_thunk(table, ProductWrapper(kind));
  }
  const xla::Release release = xla::ReleaseOf(symbols_);
  SetOriginals({image.Locate<xla::CliqueDevices>(symbols_[xla::kCliqueDevices]),
                image.Locate<xla::CreateCommunicators>(symbols_[xla::kCreateCommunicators]),
                image.Locate<xla::AllReduce>(symbols_[xla::kAllReduce]), release});
  thunks.release = release;
  SetThunkOriginals(thunks);
  SetLaunchOriginals(image.Locate<xla::Execute>(symbols_[xla::kExecute]),
                     image.Locate<xla::CodeSize>(symbols_[xla::kCodeSize]));
  SetPoolOriginals({image.Locate<xla::Schedule>(symbols_[xla::kSchedule]),
                    image.Locate<xla::MakePool>(symbols_[xla::kMakePool]),
                    image.Locate<xla::DefaultEnv>(symbols_[xla::kDefaultEnv]),
                    image.Locate<xla::AsEigenPool>(symbols_[xla::kAsEigenPool]), release});
  image.Apply(patches);
}

}  // namespace jaxmpi::attach
