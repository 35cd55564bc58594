#pragma once

#include <algorithm>
#include <cstdint>

#include <drover/kernels/forms.hpp>

#include "side.hpp"

namespace bench {

/// FLOP/s of twelve independent chains of multiply-adds in the kernel's vectors; 0 without FMA.
inline double peak_flops() {
  double best = 0;
#ifdef __x86_64__
  const std::int64_t lanes = drover::detail::kernels::supported_forms().front()->lanes;
  constexpr int turns = 1'000'000;
  for (int attempt = 0; attempt != 200 && lanes >= 8; ++attempt) {
    const stopwatch watch;
    int left = turns;
    __asm__ volatile(
        "vzeroall; cmp $8, %1; je 2f\n"
        "1: .irp r,0,1,2,3,4,5,6,7,8,9,10,11; vfmadd231ps %%zmm12, %%zmm12, %%zmm\\r; .endr\n"
        "dec %0; jnz 1b; jmp 3f\n"
        "2: .irp r,0,1,2,3,4,5,6,7,8,9,10,11; vfmadd231ps %%ymm12, %%ymm12, %%ymm\\r; .endr\n"
        "dec %0; jnz 2b\n"
        "3: vzeroall"
        : "+r"(left)
        : "r"(lanes)
        : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9",
          "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");
    best = std::max(best, 24.0 * turns * static_cast<double>(lanes) / watch.seconds());
  }
#endif
  return best;
}

}  // namespace bench
