#include "xla_overlay/attach/jaxlib.h"

#include <algorithm>
#include <utility>

#include "xla_overlay/attach/allocator.h"
#include "xla_overlay/attach/heartbeat.h"
#include "xla_overlay/attach/image.h"
#include "xla_overlay/attach/launches.h"
#include "xla_overlay/attach/pools.h"
#include "xla_overlay/attach/thunks.h"
#include "xla_overlay/attach/wrappers.h"
#include "xla_overlay/base/error.h"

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

void Restart(const std::string& path, const Symbol& init, const Symbol& started) {
  const Image image(path);
  const auto start = image.Locate<void (*)()>(init);
  *image.Locate<bool*>(started) = false;
  start();
}

}  // namespace

Jaxlib::Jaxlib(const std::string& path)
    : Jaxlib(path,
             FindSymbolsInFile(path, {std::begin(xla::kPatterns), std::end(xla::kPatterns)})) {}

Jaxlib::Jaxlib(std::string path, std::vector<Symbol> symbols)
    : path_(std::move(path)), symbols_(std::move(symbols)) {
  for (int index = 0; index < xla::kSymbolCount; ++index) {
    const Symbol& symbol = symbols_.at(index);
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
  const xla::Release release = xla::ReleaseOf(symbols_);
  std::vector<Patch> patches;
  const auto wrap = [&](int table, int method, void* wrapper) {
    patches.push_back({FindSlot(image, symbols_[table], symbols_[method], wrapper), wrapper});
  };
  for (int index = xla::kCreateCommunicators; index <= xla::kCodeSize; ++index) {
    const auto method = static_cast<xla::SymbolIndex>(index);
    wrap(xla::TableOf(method), method,
         method < xla::kExecute ? WrapperFor(method) : LaunchWrapperFor(method));
  }
  ThunkOriginals thunks{release};
  for (int kind = 0; kind < xla::kCollectives; ++kind) {
    const int table = xla::kFirstCollective + 2 * kind;
    wrap(table, table + 1, CollectiveWrapper(kind));
    thunks.collectives[kind] = image.Locate<xla::RunThunk>(symbols_[table + 1]);
  }
  SetThunkOriginals(thunks);
  SetOriginals({image.Locate<xla::CliqueDevices>(symbols_[xla::kCliqueDevices]),
                image.Locate<xla::CreateCommunicators>(symbols_[xla::kCreateCommunicators]),
                image.Locate<xla::AllReduce>(symbols_[xla::kAllReduce]), release});
  SetLaunchOriginals(image.Locate<xla::Execute>(symbols_[xla::kExecute]),
                     image.Locate<xla::CodeSize>(symbols_[xla::kCodeSize]));
  image.Apply(patches);
}

void Jaxlib::WrapPools() const {
  const Image image(path_);
  void** const slot =
      FindSlot(image, symbols_[xla::kPoolTable], symbols_[xla::kSchedule], PoolWrapper());
  SetPoolOriginals({image.Locate<xla::Schedule>(symbols_[xla::kSchedule]),
                    image.Locate<xla::MakePool>(symbols_[xla::kMakePool]),
                    image.Locate<xla::DefaultEnv>(symbols_[xla::kDefaultEnv]),
                    image.Locate<xla::AsEigenPool>(symbols_[xla::kAsEigenPool]),
                    xla::ReleaseOf(symbols_)});
  image.Apply({{slot, PoolWrapper()}});
}

void WrapImportsOf(const std::string& path) {
  const Image image(path);
  std::vector<Patch> patches;
  const Patch allocate{image.ImportOf(xla::kAllocate), reinterpret_cast<void*>(Allocate)};
  const Patch free{image.ImportOf(xla::kFree), reinterpret_cast<void*>(Free)};
  if (allocate.slot != nullptr && free.slot != nullptr) patches = {allocate, free};
  image.Apply(patches);
}

void WatchLogOf(const std::string& path) {
  // Where Abseil is a library of its own, as in conda-forge's build, that one writes the log.
  std::vector<std::string> writers{path};
  dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t, void* found) {
        if (std::string_view(info->dlpi_name).find("/libabsl_log") != std::string_view::npos)
          static_cast<std::vector<std::string>*>(found)->emplace_back(info->dlpi_name);
        return 0;
      },
      &writers);
  for (const std::string& each : writers) {
    const Image writer(each);
    if (void** write = writer.ImportOf(xla::kWrite))
      writer.Apply({{write, reinterpret_cast<void*>(WriteLog)}});
  }
}

}  // namespace jaxmpi::attach
