#pragma once

#include <array>

#include <ATen/autocast_mode.h>
#include <c10/core/ScalarType.h>

#include <drover/os/error.hpp>

namespace drover {

namespace detail {

inline void require_precision(c10::ScalarType precision) {
  if (precision == at::kFloat || precision == at::kBFloat16 || precision == at::kHalf) return;
  fail("a precision must be torch::kFloat32, kBFloat16 or kFloat16, not ",
       c10::toString(precision));
}

}  // namespace detail

/// While it lives, this thread's matrix products and convolutions run in a lower precision, on the
/// CPU and on GPUs, as under Python's `torch.autocast`. `torch::kFloat32` turns that off. Weights
/// are cast each time that they are used, so they may change meanwhile.
class autocast {
 public:
  /// Throws `error` unless it is `torch::kFloat32`, `kBFloat16` or `kFloat16`.
  [[nodiscard]] explicit autocast(c10::ScalarType precision) {
    detail::require_precision(precision);
    const bool lower = precision != at::kFloat;
    for (const setting& was : before_)
      setting{was.device, lower, lower ? precision : was.type}.apply();
    at::autocast::set_autocast_cache_enabled(false);
  }
  autocast(const autocast&) = delete;
  autocast& operator=(const autocast&) = delete;
  ~autocast() {
    for (const setting& was : before_) was.apply();
    at::autocast::set_autocast_cache_enabled(cached_);
  }

 private:
  struct setting {
    c10::DeviceType device;
    bool enabled = at::autocast::is_autocast_enabled(device);
    c10::ScalarType type = at::autocast::get_autocast_dtype(device);

    void apply() const {
      at::autocast::set_autocast_enabled(device, enabled);
      at::autocast::set_autocast_dtype(device, type);
    }
  };

  std::array<setting, 2> before_{{{at::kCPU}, {at::kCUDA}}};
  bool cached_ = at::autocast::is_autocast_cache_enabled();
};

}  // namespace drover
