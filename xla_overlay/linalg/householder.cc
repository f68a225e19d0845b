#include "xla_overlay/linalg/householder.h"

#include "xla_overlay/linalg/workspace.h"

namespace jaxmpi::linalg {

template <typename Call>
int Householder::WithWorkspace(const LocalMatrix& largest, const Call& call) const {
  int info = 0;
  std::vector<std::byte> answer(kAnswerBytes);
  call(answer.data(), &kQuery, &info);
  if (info != 0) return info;
  // A query may ask for too little, so there is room for two more panels along each side.
  const std::int64_t block = problem_.block;
  const std::int64_t spare = 2 * block * (largest.rows() + largest.columns() + 4 * block);
  const Workspace work(SizeIn(problem_, answer.data()) + spare, problem_.entry_bytes());
  call(work.data.get(), &work.size, &info);
  return info;
}

int Householder::Qr(const LocalMatrix& matrix, std::byte* taus) const {
  const auto descriptor = grid_.Descriptor(matrix);
  const int rows = matrix.global_rows, columns = matrix.global_columns;
  return WithWorkspace(matrix, [&](auto... work) {
    functions_.Call(problem_.InScalapack("geqrf", "geqrf"), &rows, &columns, matrix.data, &kFirst,
                    &kFirst, descriptor.data(), taus, work...);
  });
}

int Householder::FormQ(const LocalMatrix& matrix, int count, const std::byte* taus) const {
  const auto descriptor = grid_.Descriptor(matrix);
  const int rows = matrix.global_rows, columns = matrix.global_columns;
  return WithWorkspace(matrix, [&](auto... work) {
    functions_.Call(problem_.InScalapack("orgqr", "ungqr"), &rows, &columns, &count, matrix.data,
                    &kFirst, &kFirst, descriptor.data(), taus, work...);
  });
}

int Householder::ApplyQ(const LocalMatrix& matrix, const std::byte* taus,
                        const LocalMatrix& other) const {
  const auto descriptor = grid_.Descriptor(matrix), of_other = grid_.Descriptor(other);
  const int rows = other.global_rows, columns = other.global_columns, count = matrix.global_columns;
  return WithWorkspace(other, [&](auto... work) {
    functions_.Call(problem_.InScalapack("ormqr", "unmqr"), "L", "N", &rows, &columns, &count,
                    matrix.data, &kFirst, &kFirst, descriptor.data(), taus, other.data, &kFirst,
                    &kFirst, of_other.data(), work..., kOneLetter, kOneLetter);
  });
}

int Householder::Bidiagonalize(const LocalMatrix& matrix, std::byte* left_taus,
                               std::byte* right_taus) const {
  const auto descriptor = grid_.Descriptor(matrix);
  const int rows = matrix.global_rows, columns = matrix.global_columns;
  const std::int64_t length = matrix.rows() + matrix.columns() + problem_.block;
  const Workspace diagonal(length, problem_.real_bytes()), above(length, problem_.real_bytes());
  return WithWorkspace(matrix, [&](auto... work) {
    functions_.Call(problem_.InScalapack("gebrd", "gebrd"), &rows, &columns, matrix.data, &kFirst,
                    &kFirst, descriptor.data(), diagonal.data.get(), above.data.get(), left_taus,
                    right_taus, work...);
  });
}

int Householder::ApplyP(const LocalMatrix& matrix, const std::byte* taus,
                        const LocalMatrix& other) const {
  const auto descriptor = grid_.Descriptor(matrix), of_other = grid_.Descriptor(other);
  const int order = other.global_rows, reduced_rows = matrix.global_rows;
  const char* const adjoint = problem_.is_complex() ? "C" : "T";
  return WithWorkspace(matrix, [&](auto... work) {
    functions_.Call(problem_.InScalapack("ormbr", "unmbr"), "P", "R", adjoint, &order, &order,
                    &reduced_rows, matrix.data, &kFirst, &kFirst, descriptor.data(), taus,
                    other.data, &kFirst, &kFirst, of_other.data(), work..., kOneLetter, kOneLetter,
                    kOneLetter);
  });
}

}  // namespace jaxmpi::linalg
