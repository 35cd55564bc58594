#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include <drover/os/linkage.hpp>
#include <drover/prefetch/detail/gather.hpp>
#include <drover/prefetch/rows.hpp>

namespace drover {

/// How `windows` cuts a series into inputs and targets.
struct window_options {
  /// The steps in each input.
  std::int64_t length = 1;
  /// How far after an input's last step its target starts. At 0 it is that same step.
  std::int64_t horizon = 1;
  /// The steps from one window to the next.
  std::int64_t stride = 1;
  /// The steps in each target. Unset, a target is one step and has no dimension for time.
  std::optional<std::int64_t> target_length{};
};

namespace detail {

DROVER_RUNTIME row_source<2> make_windows(held_tensor series, held_tensor targets,
                                          const window_options& options);

}  // namespace detail

/// Sliding windows over `series`, [steps, ...], each with a later part of `targets`, [steps, ...].
/// Nothing is copied until a batch is made. The data is held as `rows` holds it. Throws `error` for
/// bad options, or if not one window fits.
template <detail::tensor_like Series, detail::tensor_like Targets>
[[nodiscard]] row_source<2> windows(Series&& series, Targets&& targets,
                                    const window_options& options) {
  return detail::make_windows(detail::hold(std::forward<Series>(series)),
                              detail::hold(std::forward<Targets>(targets)), options);
}

/// Windows whose targets come from the series itself.
template <detail::tensor_like Series>
[[nodiscard]] row_source<2> windows(Series&& series, const window_options& options) {
  const detail::held_tensor held = detail::hold(std::forward<Series>(series));
  return detail::make_windows(held, held, options);
}

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/impl/windows.ipp>
#endif
