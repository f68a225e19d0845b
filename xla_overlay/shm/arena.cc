#include "xla_overlay/shm/arena.h"

#include <fcntl.h>
#include <linux/memfd.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "xla_overlay/base/error.h"
#include "xla_overlay/kernels/copy.h"

namespace jaxmpi {
namespace {

constexpr std::size_t kFileBytes = std::size_t{1} << 46;
constexpr std::size_t kLargestPage = 1 << 16;
constexpr std::size_t kGroupsOnNode = 1 << 18;

}  // namespace

struct Arena::Header {
  struct Entry {
    std::atomic<std::uint64_t> high;
    std::uint64_t low;
    std::atomic<std::uint64_t> offset;  // Set last.
  };
  std::atomic<std::uint64_t> allocated;
  Entry table[kGroupsOnNode];
};

int Arena::CreateFile() {
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);  // Growing a file past it would raise SIGXFSZ.
  const auto bytes = static_cast<off_t>(std::min<rlim_t>(limit.rlim_cur, kFileBytes));
  const int file = static_cast<int>(syscall(SYS_memfd_create, "jaxmpi", MFD_CLOEXEC));
  if (file < 0 || fchmod(file, S_IRUSR | S_IWUSR) != 0 || ftruncate(file, bytes) != 0) {
    Throw("cannot create memory with memfd_create: ", std::strerror(errno));
  }
  return file;
}

Arena::Arena(int file) : file_(fcntl(file, F_DUPFD_CLOEXEC, 3)) {
  struct stat status {};
  if (fstat(file_, &status) != 0) Throw("cannot open shared memory: ", std::strerror(errno));
  file_bytes_ = status.st_size;
  front_ = Map(0, RoundUp(sizeof(Header), kLargestPage));
}

Arena::~Arena() {
  for (const auto& [key, region] : regions_) munmap(region.data, region.bytes);
  munmap(front_.data, front_.bytes);
  close(file_);
}

Arena::Header& Arena::header() const { return *reinterpret_cast<Header*>(front_.data); }

std::size_t Arena::Reserve(std::size_t bytes) const {
  return front_.bytes + header().allocated.fetch_add(RoundUp(bytes, kLargestPage));
}

void Arena::CheckRoom(std::size_t end) const {
  if (end <= file_bytes_) return;
  Throw("shared memory may not grow past ", file_bytes_, " bytes; raise `ulimit -f`");
}

void Arena::Write(std::size_t offset, const std::string& text) const {
  CheckRoom(offset + text.size());
  if (pwrite(file_, text.data(), text.size(), static_cast<off_t>(offset)) !=
      static_cast<ssize_t>(text.size())) {
    Throw("out of memory for shared buffers; give the job more");
  }
}

std::string Arena::Read(std::size_t offset, std::size_t bytes) const {
  std::string text(bytes, '\0');
  text.resize(std::max<ssize_t>(0, pread(file_, text.data(), bytes, static_cast<off_t>(offset))));
  return text;
}

Region Arena::Map(std::size_t offset, std::size_t bytes) const {
  CheckRoom(offset + bytes);
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_, static_cast<off_t>(offset));
  if (data == MAP_FAILED) {
    Throw("cannot map ", bytes, " bytes of shared memory: ", std::strerror(errno),
          "; raise `ulimit -v`, or use fewer distinct groups of devices");
  }
  madvise(data, bytes, MADV_DONTDUMP);  // A core dump would fill in all of the holes.
  return {static_cast<std::byte*>(data), offset, bytes};
}

std::size_t Arena::Allocate(GroupKey key, std::size_t bytes) const {
  const std::uint64_t mark = key.high | 1;  // Zero marks a free entry.
  for (std::size_t probe = 0; probe < kGroupsOnNode; ++probe) {
    Header::Entry& entry = header().table[(key.low + probe) % kGroupsOnNode];
    std::uint64_t found = 0;
    if (entry.high.compare_exchange_strong(found, mark)) {
      entry.low = key.low;
      entry.offset = Reserve(bytes);
      return entry.offset;
    }
    if (found != mark) continue;
    while (entry.offset == 0) sched_yield();
    if (entry.low == key.low) return entry.offset;
  }
  Throw("this node has reached the limit of ", kGroupsOnNode, " groups of devices; reuse meshes");
}

Region Arena::Find(GroupKey key, std::size_t bytes) {
  bytes = RoundUp(bytes, kLargestPage);
  const std::lock_guard<std::mutex> lock(mutex_);
  auto found = regions_.find(key);
  if (found == regions_.end())
    found = regions_.emplace(key, Map(Allocate(key, bytes), bytes)).first;
  return found->second;
}

void Arena::Release(const Region& region, const std::byte* start, std::size_t bytes) const {
  const auto offset = static_cast<off_t>(region.offset + (start - region.data));
  fallocate(file_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, static_cast<off_t>(bytes));
}

void Arena::Commit(const Region& region, const std::byte* start, std::size_t bytes) const {
  const auto offset = static_cast<off_t>(region.offset + (start - region.data));
  if (fallocate(file_, 0, offset, static_cast<off_t>(bytes)) == 0) return;
  if (errno == ENOSPC || errno == ENOMEM) {
    Throw("out of memory for shared buffers; give the job more, or set JAXMPI_SHARED_MEMORY=0");
  }
}

}  // namespace jaxmpi
