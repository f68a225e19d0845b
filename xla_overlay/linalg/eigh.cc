#include "xla_overlay/linalg/eigh.h"

#include "xla_overlay/linalg/eigh_check.h"
#include "xla_overlay/linalg/workspace.h"

namespace jaxmpi::linalg {
namespace {

// In entries, in real numbers (for a complex matrix only), and in integers.
struct WorkSizes {
  std::int64_t entries, reals, integers;
};

// The least sizes that ScaLAPACK documents, for the process that has the most.
WorkSizes DocumentedSizes(const Problem& problem) {
  const std::int64_t order = problem.order, block = problem.block;
  const std::int64_t padded = std::max<std::int64_t>({order, block, 2});
  const std::int64_t rows = Share{block, 0, problem.grid_rows}.CountBefore(padded);
  const std::int64_t columns = Share{block, 0, problem.grid_columns}.CountBefore(padded);
  const std::int64_t integers = 7 * order + 8 * problem.grid_columns + 2;
  if (problem.is_complex())
    return {order + (rows + columns + block) * block, 1 + 9 * order + 3 * rows * columns, integers};
  const std::int64_t to_reduce = 3 * order + block * std::max<std::int64_t>(rows + 1, 3);
  return {2 * order + std::max(1 + 6 * order + 2 * rows * columns, to_reduce), 0, integers};
}

}  // namespace

int Eigh(const Functions& functions, const Grid& grid, const Problem& problem,
         const Arrays& arrays) {
  const auto descriptor = grid.Descriptor(grid.Matrix(problem, arrays.matrix));
  const int order = problem.order;
  const auto call = [&](void* entries, int entry_count, void* reals, int real_count, void* integers,
                        int integer_count) {
    int info = 0;
    const auto with = [&](auto... real_work) {
      functions.Call("p" + problem.name() + "_", "V", Letter(problem.triangle), &order,
                     arrays.matrix, &kFirst, &kFirst, descriptor.data(), arrays.values,
                     arrays.other, &kFirst, &kFirst, descriptor.data(), entries, &entry_count,
                     real_work..., integers, &integer_count, &info, kOneLetter, kOneLetter);
    };
    problem.is_complex() ? with(reals, &real_count) : with();
    return info;
  };

  // A vendor's routine may want more than is documented, and a query may ask for too little.
  std::vector<std::byte> entry_answer(kAnswerBytes), real_answer(kAnswerBytes);
  std::vector<int> integer_answer(kAnswerBytes / sizeof(int));
  if (const int info = call(entry_answer.data(), kQuery, real_answer.data(), kQuery,
                            integer_answer.data(), kQuery)) {
    return info;
  }
  // Both leave out a few blocks that the last steps need, which sort and transform the vectors.
  const std::int64_t spare = 4 * problem.block * (problem.order + problem.block);
  const WorkSizes least = DocumentedSizes(problem);
  const Workspace entries(std::max(least.entries, SizeIn(problem, entry_answer.data())) + spare,
                          problem.entry_bytes());
  const Workspace reals(std::max(least.reals, SizeIn(problem, real_answer.data())) + spare,
                        problem.real_bytes());
  const Workspace integers(
      std::max<std::int64_t>(least.integers, integer_answer[0]) + 2 * problem.block, sizeof(int));

  const EighCheck check(grid, problem, arrays);
  const int info = call(entries.data.get(), entries.size, reals.data.get(), reals.size,
                        integers.data.get(), integers.size);
  if (info < 0) return info;
  // All processes take part in the check, also those that know of a failure already.
  return check.Passes() ? info : std::max(info, 1);
}

}  // namespace jaxmpi::linalg
