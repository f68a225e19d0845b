// Calls jaxlib's handlers for LAPACK, as XLA does for a program on one device.
//
// Which library lies behind them differs between releases: it is SciPy's, or one that is linked
// into jaxlib. Their names and arguments are stable, as exported programs refer to them.
#pragma once

#include <map>
#include <string>

#include "xla_overlay/ffi/c_api.h"
#include "xla_overlay/linalg/problem.h"

namespace jaxmpi::ffi {

class Lapack {
 public:
  // By their names, such as "lapack_dpotrf_ffi".
  explicit Lapack(std::map<std::string, c::Handler> handlers) : handlers_(std::move(handlers)) {}

  // `caller` is XLA's call of one of our handlers, which lends its context. All results but the
  // pivots, eigenvalues and reflectors' factors overwrite an operand. Returns LAPACK's `info`.
  int Solve(const c::CallFrame& caller, const linalg::Problem& problem,
            const linalg::Arrays& whole) const;

 private:
  const std::map<std::string, c::Handler> handlers_;
};

}  // namespace jaxmpi::ffi
