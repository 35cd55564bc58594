#pragma once

// What a transform is, and drover's own.

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include <drover/generator.hpp>
#include <drover/io/dtype.hpp>
#include <drover/os/error.hpp>
#include <drover/os/linkage.hpp>
#include <drover/prefetch/detail/convert.hpp>
#include <drover/prefetch/field.hpp>

namespace drover {

/// Changes a whole batch in place: `void operator()(field_refs batch, generator&) const`, which
/// several threads call at once. It may replace a view with another, a slice of it say, that has
/// the same number of samples.
///
/// One that needs more room than a field has, or can check its settings early, also has
/// `void describe(std::span<field>) const`. That edits the fields into what the transform makes of
/// them, once, when the queue is made.
template <class Transform>
concept batch_transform =
    std::move_constructible<Transform> && std::invocable<const Transform&, field_refs, generator&>;

namespace detail {

/// Converts `count` elements where they lie; there is room for them in the wider type.
template <class To, class From>
void convert_in_place(std::byte* data, std::size_t count) noexcept {
  // A fixed block lets -O2 vectorise. Widening goes from the back, so as to overwrite only what it
  // has read.
  constexpr std::size_t block = 256;
  std::array<From, block> from{};
  std::array<To, block> to{};
  for (std::size_t done = 0; done < count; done += block) {
    const std::size_t size = std::min(block, count - done);
    const std::size_t first = sizeof(To) > sizeof(From) ? count - done - size : done;
    std::memcpy(from.data(), data + (first * sizeof(From)), size * sizeof(From));
    for (std::size_t i = 0; i != block; ++i) to[i] = convert<To>(from[i]);
    std::memcpy(data + (first * sizeof(To)), to.data(), size * sizeof(To));
  }
}

}  // namespace detail

/// Converts one field to `T`. Floating-point numbers become integers by truncation, and saturate.
template <detail::real_element T>
struct cast {
  /// Which field to convert, from 0.
  std::size_t field = 0;

  /// Gives the field its new dtype. Throws `error` if it does not exist or is complex.
  void describe(std::span<drover::field> fields) const {
    dtype& type = detail::field_at(fields, field, "cast").type;
    if (type == dtype::complex64 || type == dtype::complex128) {
      detail::fail("cannot cast field ", field, " from ", to_string(type), " to ",
                   to_string(dtype_of<T>), ": take the part you want in a transform of your own");
    }
    type = dtype_of<T>;
  }

  /// Converts a batch in place; see `batch_transform`.
  void operator()(field_refs batch, generator& /*random*/) const {
    mutable_tensor_ref& values = batch[field];
    detail::visit_dtype(values.dtype(), [&]<class From>(std::type_identity<From>) {
      if constexpr (detail::real_element<From> && !std::same_as<From, T>) {
        detail::convert_in_place<T, From>(values.data(), static_cast<std::size_t>(values.numel()));
        values = {values.data(), dtype_of<T>, values.shape()};
      }
    });
  }
};

static_assert(batch_transform<cast<float>>);

/// Adds independent normal noise to each element of a floating-point field, afresh for every batch
/// of every epoch. The bits do not depend on the processor's instruction set, though `-ffast-math`
/// may change them. It has the precision of float32, and reaches 6.5 standard deviations.
struct gaussian_noise {
  /// Which field gets the noise, from 0.
  std::size_t field = 0;
  /// The noise's standard deviation. Its mean is 0.
  double stddev = 1;

  /// Throws `error` unless the field exists and is floating-point, and `stddev` is finite and not
  /// negative.
  DROVER_RUNTIME void describe(std::span<drover::field> fields) const;

  /// Adds noise to a batch in place; see `batch_transform`.
  DROVER_RUNTIME void operator()(field_refs batch, generator& random) const;
};

static_assert(batch_transform<gaussian_noise>);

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

/// Replaces each `x` of a float32 or float64 field with `(x - mean) / stddev`.
struct normalize {
  /// Which field to change, from 0.
  std::size_t field = 0;
  /// What is subtracted: one number for the whole field, or one for each position along `dim`.
  std::vector<double> mean{0.0};
  /// What the difference is divided by: one number, or one for each position along `dim`.
  std::vector<double> stddev{1.0};
  /// The dimension of one sample that has the channels; negative counts from the end.
  int dim = -1;

  /// Throws `error` unless the field exists and is float32 or float64, the numbers are finite and
  /// suit `dim`, and each `stddev` is above 0.
  DROVER_RUNTIME void describe(std::span<drover::field> fields) const;

  /// Changes a batch in place; see `batch_transform`.
  DROVER_RUNTIME void operator()(field_refs batch, generator& /*random*/) const;

 private:
  /// How many consecutive elements belong to one channel.
  [[nodiscard]] DROVER_RUNTIME std::size_t run_length(std::span<const std::int64_t> sample) const;
};

static_assert(batch_transform<normalize>);

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/prefetch/impl/transforms.ipp>
#endif
