#pragma once

#include <cfenv>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace drover::detail::kernels {

/// While it lives, this thread rounds to nearest and traps nothing. On x86 it also takes denormal
/// numbers for zero: gradients that fade over many steps become such, and are many times slower to
/// compute with. Then the mode and the exception flags are as they were.
class float_mode {
 public:
#ifdef __x86_64__
  // Only the vector unit's mode matters; to set the x87's too is slow.
  float_mode() noexcept { _mm_setcsr(_MM_MASK_MASK | flush_results_and_operands); }
  ~float_mode() { _mm_setcsr(before_); }
#else
  float_mode() noexcept {
    std::fegetenv(&before_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~float_mode() { std::fesetenv(&before_); }
#endif
  float_mode(const float_mode&) = delete;
  float_mode& operator=(const float_mode&) = delete;

 private:
#ifdef __x86_64__
  static constexpr unsigned flush_results_and_operands = 0x8040;
  unsigned before_ = _mm_getcsr();
#else
  std::fenv_t before_{};
#endif
};

}  // namespace drover::detail::kernels
