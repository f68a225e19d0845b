#include "xla_overlay/ffi/handlers.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>
#include <vector>

#include "xla_overlay/base/error.h"
#include "xla_overlay/ffi/attributes.h"
#include "xla_overlay/ffi/lapack.h"
#include "xla_overlay/ffi/overlap.h"
#include "xla_overlay/group/ragged.h"
#include "xla_overlay/group/strided.h"
#include "xla_overlay/kernels/arrays.h"
#include "xla_overlay/kernels/copy.h"
#include "xla_overlay/kernels/digits.h"
#include "xla_overlay/linalg/scalapack.h"
#include "xla_overlay/linalg/tridiagonal.h"
#include "xla_overlay/linalg/turns.h"

namespace jaxmpi::ffi {
namespace {

Job* job = nullptr;
std::atomic<linalg::Scalapack*> scalapack{nullptr};
std::atomic<const Lapack*> lapack{nullptr};
std::atomic<std::size_t> arrays_overlapped{0};

struct Token {
  Run run;
  const Route* routes = nullptr;
  Overlap* overlap = nullptr;  // While calls that were started may be under way.
};
static_assert(sizeof(Token) <= 64);

// The attribute `arrays` has one of these for each.
struct ArrayFacts {
  std::int64_t type, bytes, reads_own_block, is_early;
};

// A call's operands, results and attributes.
class Frame {
 public:
  explicit Frame(const c::CallFrame& frame) : frame_(frame), attributes_(frame.attributes) {}

  std::byte* operand(std::size_t at) const { return DataOf(frame_.operands, at); }
  std::byte* result(std::size_t at) const { return DataOf(frame_.results, at); }
  std::uint64_t length(std::size_t at) const { return frame_.operands.buffers[at]->dimensions[0]; }
  std::uint64_t result_length(std::size_t at) const {
    return frame_.results.buffers[at]->dimensions[0];
  }
  std::size_t arrays() const { return frame_.results.count - 1; }
  Token& token() const { return *reinterpret_cast<Token*>(result(arrays())); }
  const Route& route() const { return token().routes[attributes_.groups()]; }
  Kind kind() const { return static_cast<Kind>(attributes_.kind()); }
  std::uint32_t place() const { return attributes_.place(); }
  std::size_t rows() const { return attributes_.rows(); }

  template <typename Facts = ArrayFacts>
  const Facts& facts(std::size_t at) const {
    return attributes_.facts<Facts>(at);
  }

  Call CallOf(std::size_t at) const {
    Call call{{kind(), static_cast<Type>(facts(at).type), static_cast<Op>(attributes_.op()),
               static_cast<std::size_t>(facts(at).bytes)}};
    call.place = place();
    call.send = operand(at);
    call.recv = result(at);
    call.reads_own_block = facts(at).reads_own_block != 0;
    if (call.kind != Kind::kPermute) return call;
    call.source = route().source;
    call.targets = route().targets.data();
    call.target_count = route().targets.size();
    return call;
  }

  template <typename Value>
  Value Ask(c::Error* (*get)(c::Query<Value>*)) const {
    c::Query<Value> query{{sizeof query, nullptr}, frame_.context, {}};
    if (get(&query) != nullptr) Throw("XLA does not say which run a call is of. Upgrade jaxmpi");
    return query.value;
  }
  const c::Api& api() const { return *frame_.api; }
  const c::CallFrame& raw() const { return frame_; }

 private:
  static std::byte* DataOf(const c::Buffers& all, std::size_t at) {
    return static_cast<std::byte*>(all.buffers[at]->data);
  }

  const c::CallFrame& frame_;
  const Attributes attributes_;
};

void Begin(const Frame& frame) {
  const auto key = *reinterpret_cast<const std::uint64_t*>(frame.operand(0));
  const auto [executable, run] = job->runs().Begin(key, frame.Ask(frame.api().get_run_id));
  frame.token() = {run, executable->routes->by_device.at(frame.Ask(frame.api().get_device)).data()};
}

template <typename Work>
void InBackground(Token& token, const Call& call, const Work& work) {
  if (token.overlap == nullptr) token.overlap = new Overlap;
  token.overlap->Start(call.recv, [work] { job->OrEnd(work); });
}

void WaitForAll(Token& token) { delete std::exchange(token.overlap, nullptr); }

void Wait(const Frame& frame) {
  Token& token = frame.token();
  if (token.overlap != nullptr && token.overlap->Wait(frame.result(0))) WaitForAll(token);
}

// Only if all members take the same arrays out of their all-reduce.
bool SumsEarly(Member& member, const Run& run, const Call& array) {
  if (!member.spans_nodes()) return false;
  const Differences differences = member.Meet(run, array).differences;
  return !differences.early && !differences.combined && !differences.narrowed;
}

// One array of an all-reduce that comes later. It is summed where it lies.
void StartEarly(const Frame& frame) {
  Member& member = frame.route().MemberIn(*job);
  if (!member.spans_nodes()) return;
  const Call array = frame.CallOf(0);
  InBackground(frame.token(), array, [&member, array, run = frame.token().run] {
    if (!SumsEarly(member, run, array)) return;
    member.PerformTogether({array}, run);
    ++arrays_overlapped;
  });
}

// A whole collective of one array. The others need not know: its place among the calls stays.
void Start(const Frame& frame) {
  Member& member = frame.route().MemberIn(*job);
  const Call call = frame.CallOf(0);
  const auto perform = [&member, call, rows = frame.rows(), run = frame.token().run] {
    if (call.kind == Kind::kAllToAll) return AllToAllOfRows(call, rows, member, run, job->tuning());
    member.PerformTogether({call}, run);
  };
  if (!member.spans_nodes() && frame.token().overlap == nullptr) return perform();
  InBackground(frame.token(), call, [perform] {
    perform();
    ++arrays_overlapped;
  });
}

void AllReduce(const Frame& frame, Member& member) {
  static thread_local std::vector<Call> arrays;  // So that a call allocates nothing.
  const Run& run = frame.token().run;
  arrays.clear();
  for (std::size_t at = 0; at < frame.arrays(); ++at) {
    const Call array = frame.CallOf(at);
    if (frame.facts(at).is_early == 0 || !SumsEarly(member, run, array)) {
      arrays.push_back(array);
    } else if (array.recv != array.send) {
      Copy(array.recv, array.send, array.bytes);
    }
  }
  if (!arrays.empty()) member.PerformTogether(arrays, run);
}

// It has one array, or one for each member.
void AllToAll(const Frame& frame, Member& member) {
  Call call = frame.CallOf(0);
  if (frame.arrays() == 1)
    return AllToAllOfRows(call, frame.rows(), member, frame.token().run, job->tuning());
  static thread_local std::vector<std::byte*> blocks;
  blocks.clear();
  for (std::size_t at = 0; at < frame.arrays(); ++at)
    blocks.insert(blocks.end(), {frame.operand(at), frame.result(at)});
  call.sends = {&blocks[0], 2 * sizeof blocks[0]};
  call.recvs = {&blocks[1], 2 * sizeof blocks[0]};
  member.Perform(call, frame.token().run);
}

// The operands are those of lax.ragged_all_to_all, and the attribute has the bytes of a row.
void RaggedAllToAll(const Frame& frame, Member& member) {
  const Call row = frame.CallOf(0);
  const Ragged arguments{frame.length(2),
                         row.bytes,
                         frame.length(0),
                         frame.length(1),
                         {frame.operand(2), frame.operand(3), frame.operand(4), frame.operand(5)},
                         row.send,
                         row.recv};
  member.Perform(CallFor(arguments, row.place), frame.token().run);
}

// On a node it is a permute from the source to all. Between nodes the source would have to send
// to each, so it is a sum of the source's bytes and the others' zeros.
void Broadcast(const Frame& frame) {
  WaitForAll(frame.token());
  Member& member = frame.route().MemberIn(*job);
  Call call = frame.CallOf(0);
  if (member.spans_nodes()) {
    if (frame.route().source != member.index()) {
      std::fill_n(call.recv, call.bytes, std::byte{0});
      call.send = call.recv;
    }
    call.kind = Kind::kAllReduce;
    call.type = Type::kUint8;
  }
  member.Perform(call, frame.token().run);
}

void Collective(const Frame& frame) {
  WaitForAll(frame.token());
  Member& member = frame.route().MemberIn(*job);
  if (frame.kind() == Kind::kAllReduce) return AllReduce(frame, member);
  if (frame.kind() == Kind::kAllToAll) return AllToAll(frame, member);
  if (frame.kind() == Kind::kRagged) return RaggedAllToAll(frame, member);
  for (std::size_t at = 0; at < frame.arrays(); ++at)
    member.Perform(frame.CallOf(at), frame.token().run);
}

// Its results are one to four arrays, and LAPACK's `info`, or -1 if they hold no result.
void CallScalapack(const Frame& frame) {
  WaitForAll(frame.token());
  Member& member = frame.route().MemberIn(*job);
  const auto& problem = frame.facts<linalg::Problem>(0);
  const linalg::Arrays arrays{frame.result(0), frame.result(1), frame.result(2),
                              frame.arrays() > 3 ? frame.result(3) : nullptr};
  const auto turn = linalg::TakeTurn(member, frame.token().run, frame.place());
  const Seconds start = Now();
  const int info = scalapack.load()->Solve(problem, arrays, [&](const linalg::Arrays& whole) {
    return lapack.load()->Solve(frame.raw(), problem, whole);
  });
  *reinterpret_cast<std::int32_t*>(frame.result(frame.arrays() - 1)) = info;
  member.RecordScalapack(frame.token().run, start);
}

// Its last operand is the number of rows to work on. The results take the place of the others.
void SolveTridiagonal(const Frame& frame) {
  const linalg::TridiagonalArrays arrays{frame.result(0), frame.result(1), frame.result(2),
                                         frame.result(3), frame.result(4)};
  linalg::TakeTridiagonalTurn(frame.facts<linalg::Tridiagonal>(0),
                              *reinterpret_cast<const std::int64_t*>(frame.operand(5)), arrays);
}

// Takes arrays and then their rows' buckets. Gives the arrays and then the buckets' sizes. The
// attribute has the bytes of a row of each.
void SortRows(const Frame& frame) {
  const std::size_t last = frame.arrays();
  const CountingSort sort(reinterpret_cast<const std::uint16_t*>(frame.operand(last)),
                          frame.length(last), frame.result_length(last),
                          reinterpret_cast<std::int64_t*>(frame.result(last)));
  for (std::size_t at = 0; at < last; ++at)
    sort.Apply(frame.result(at), frame.operand(at), frame.facts<std::int64_t>(at));
}

// The attribute has the digit, and then its shift.
void TakeDigits(const Frame& frame) {
  const std::int64_t shift = frame.facts<std::int64_t>(sizeof(Digit) / sizeof(std::int64_t));
  Digits(frame.facts<Digit>(0), shift, reinterpret_cast<std::uint16_t*>(frame.result(0)),
         frame.operand(0), frame.length(0));
}

// Takes the keys, the digit's shift, and the starts and ends of the ranges.
void SearchDigits(const Frame& frame) {
  const auto numbers = [&](std::size_t at) {
    return reinterpret_cast<const std::int64_t*>(frame.operand(at));
  };
  CountLesserDigits(frame.facts<DigitSearch>(0), *numbers(1),
                    reinterpret_cast<std::int64_t*>(frame.result(0)), frame.operand(0), numbers(2),
                    numbers(3));
}

void SumAlong(const Frame& frame) {
  Cumsum(frame.facts<Scan>(0), frame.result(0), frame.operand(0));
}

void Take(const Frame& frame) {
  TakeRows(reinterpret_cast<const std::int32_t*>(frame.operand(1)), frame.length(1),
           frame.result(0), frame.operand(0), frame.facts<std::int64_t>(0));
}

void TransposeArray(const Frame& frame) {
  Transpose(frame.facts<Transposition>(0), frame.result(0), frame.operand(0));
}

// Its second operand is the slice's first index. The attribute has the transposition, and then the
// bytes from one index to the next in the source and in the result, of which one is 0.
void TransposeSlice(const Frame& frame) {
  struct Facts {
    Transposition how;
    std::int64_t step_from, step_to;
  };
  const Facts& facts = frame.facts<Facts>(0);
  const std::int64_t start = *reinterpret_cast<const std::int64_t*>(frame.operand(1));
  Transpose(facts.how, frame.result(0) + start * facts.step_to,
            frame.operand(0) + start * facts.step_from);
}

// The attribute has the bytes of each operand.
void DigestArrays(const Frame& frame) {
  auto* const digests = reinterpret_cast<std::uint64_t*>(frame.result(0));
  for (std::size_t at = 0; at < frame.result_length(0); ++at)
    digests[at] = Digest(frame.operand(at), frame.facts<std::int64_t>(at));
}

// Takes a flag for each of some arrays, and then their names, each of which ends in a zero.
void RequireAgreement(const Frame& frame) {
  const char* name = reinterpret_cast<const char*>(frame.operand(1));
  for (std::size_t at = 0; at < frame.length(0); ++at, name += std::strlen(name) + 1) {
    if (frame.operand(0)[at] == std::byte{0})
      Throw("ranks disagree: ", name, " differs between ranks. ", kRanksShareTheWork);
  }
}

void DoNothing(const Frame&) {}

template <void (*work)(const Frame&)>
c::Error* Handle(c::CallFrame* frame) {
  const c::Extension* const extension = frame->header.extension;
  if (extension != nullptr && extension->type == c::Extension::kMetadata) {
    c::Metadata& metadata = *reinterpret_cast<const c::MetadataExtension*>(extension)->metadata;
    metadata.version = {{sizeof(c::Version), nullptr}, c::kMajorVersion, c::kMinorVersion};
    metadata.traits = 0;
    metadata.state_type = 0;
    return nullptr;
  }
  job->OrEnd([&] { work(Frame(*frame)); });
  return nullptr;
}

}  // namespace

void Serve(Job& served) { job = &served; }

void UseScalapack(const std::map<std::string, std::uintptr_t>& functions, mpi::Handle comm,
                  const std::map<std::string, c::Handler>& lapack_handlers) {
  static const auto* const first_lapack = new Lapack(lapack_handlers);
  static auto* const first = new linalg::Scalapack(linalg::Functions(functions), comm);
  lapack = first_lapack;
  scalapack = first;
}

Runs& ServedRuns() { return job->runs(); }

std::size_t ArraysOverlapped() { return arrays_overlapped; }

std::map<std::string, c::Handler> Handlers() {
  return {{"jaxmpi_begin", Handle<Begin>},
          {"jaxmpi_broadcast", Handle<Broadcast>},
          {"jaxmpi_collective", Handle<Collective>},
          {"jaxmpi_counting_sort", Handle<SortRows>},
          {"jaxmpi_digits", Handle<TakeDigits>},
          {"jaxmpi_count_lesser_digits", Handle<SearchDigits>},
          {"jaxmpi_cumsum", Handle<SumAlong>},
          {"jaxmpi_digests", Handle<DigestArrays>},
          {"jaxmpi_empty", Handle<DoNothing>},
          {"jaxmpi_require_agreement", Handle<RequireAgreement>},
          {"jaxmpi_scalapack", Handle<CallScalapack>},
          {"jaxmpi_start", Handle<Start>},
          {"jaxmpi_start_early", Handle<StartEarly>},
          {"jaxmpi_take", Handle<Take>},
          {"jaxmpi_transpose", Handle<TransposeArray>},
          {"jaxmpi_transpose_slice", Handle<TransposeSlice>},
          {"jaxmpi_tridiagonal", Handle<SolveTridiagonal>},
          {"jaxmpi_wait", Handle<Wait>},
          {"jaxmpi_share_buffers", Handle<DoNothing>}};
}

}  // namespace jaxmpi::ffi
