// A bfloat16 call as the float32 call that it was before the rewrite, for a group in which some
// member's program was not rewritten in the same way.
#pragma once

#include <cstddef>
#include <vector>

#include "xla_overlay/base/call.h"
#include "xla_overlay/kernels/kernels.h"

namespace jaxmpi {

class Widened {
 public:
  Widened(const Call& narrow, std::size_t members) : narrow_(narrow), call_(narrow) {
    call_.type = Type::kFloat32;
    call_.bytes = 2 * narrow.bytes;
    send_.resize(BlocksGiven(narrow.kind, members) * call_.bytes);
    recv_.resize(BlocksTaken(narrow.kind, members) * call_.bytes);
    call_.send = send_.data();
    call_.recv = recv_.data();
    call_.sends = Blocks::Within(call_.send, call_.bytes);
    call_.recvs = Blocks::Within(call_.recv, call_.bytes);
    const Blocks from = BlocksOf(narrow.sends, narrow.send);
    for (std::size_t block = 0; block * call_.bytes < send_.size(); ++block) {
      BestKernels().widener(Type::kBfloat16)(call_.sends[block], from[block], narrow.bytes / 2);
    }
  }

  const Call& call() const { return call_; }

  // Rounds the result into the caller's buffers.
  void Deliver() const {
    const Blocks to = BlocksOf(narrow_.recvs, narrow_.recv);
    for (std::size_t block = 0; block * call_.bytes < recv_.size(); ++block) {
      BestKernels().narrower(Type::kBfloat16)(to[block], call_.recvs[block], narrow_.bytes / 2);
    }
  }

 private:
  Blocks BlocksOf(const Blocks& separate, const std::byte* whole) const {
    return narrow_.kind == Kind::kAllToAll ? separate : Blocks::Within(whole, narrow_.bytes);
  }

  const Call& narrow_;
  Call call_;
  std::vector<std::byte> send_, recv_;
};

}  // namespace jaxmpi
