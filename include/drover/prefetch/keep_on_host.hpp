#pragma once

#include <cstddef>
#include <span>

#include <drover/generator.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/transform.hpp>

namespace drover {

/// Leaves one field in host memory when its batch goes to a device.
struct keep_on_host {
  /// Which field stays, from 0.
  std::size_t field = 0;

  /// Sets the field's `on_host`. Throws `error` if it does not exist.
  void describe(std::span<drover::field> fields) const {
    detail::field_at(fields, field, "keep_on_host").on_host = true;
  }
  /// Does nothing: `describe` has the whole effect.
  void operator()(field_refs /*batch*/, generator& /*random*/) const noexcept {}
};

static_assert(batch_transform<keep_on_host>);

}  // namespace drover
