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
  float_mode() noexcept {
    std::fegetenv(&before_);
    std::fesetenv(FE_DFL_ENV);
#ifdef __x86_64__
    constexpr unsigned flush_results_and_operands = 0x8040;
    _mm_setcsr(_mm_getcsr() | flush_results_and_operands);
#endif
  }
  float_mode(const float_mode&) = delete;
  float_mode& operator=(const float_mode&) = delete;
  ~float_mode() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
};

}  // namespace drover::detail::kernels
