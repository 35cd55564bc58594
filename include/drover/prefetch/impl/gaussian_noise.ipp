#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <span>
#include <type_traits>

#include <drover/generator.hpp>
#include <drover/io/dtype.hpp>
#include <drover/kernels/forms.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/convert.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/gaussian_noise.hpp>

namespace drover {
namespace detail {

inline void add_normal(std::span<float> values, float scale, generator& random) {
  static const kernels::noise_form* const fastest = kernels::supported_noise_forms().front();
  kernels::add_normal(*fastest, values, scale, random);
}

/// For the floating-point types other than float.
template <class T>
void add_converted_normal(std::span<T> values, float scale, generator& random) {
  std::array<float, 4096> noise{};
  while (!values.empty()) {
    const std::span part = std::span(noise).first(std::min(noise.size(), values.size()));
    std::ranges::fill(part, 0.0F);
    add_normal(part, scale, random);
    for (std::size_t i = 0; i != part.size(); ++i) {
      values[i] = convert<T>(convert<double>(values[i]) + convert<double>(part[i]));
    }
    values = values.subspan(part.size());
  }
}

}  // namespace detail

void gaussian_noise::describe(std::span<drover::field> fields) const {
  const dtype type = detail::field_at(fields, field, "gaussian_noise").type;
  if (type != dtype::float16 && type != dtype::bfloat16 && type != dtype::float32 &&
      type != dtype::float64) {
    detail::fail("cannot add noise to field ", field, ", which holds ", to_string(type),
                 ": put a cast<float> before it");
  }
  if (!std::isfinite(stddev) || stddev < 0) {
    detail::fail("noise needs a finite stddev of 0 or more, not ", stddev);
  }
}

void gaussian_noise::operator()(field_refs batch, generator& random) const {
  if (stddev == 0) return;
  const mutable_tensor_ref& target = batch[field];
  const auto scale = static_cast<float>(stddev);
  detail::visit_dtype(target.dtype(), [&]<class T>(std::type_identity<T>) {
    if constexpr (std::same_as<T, double> || detail::half_precision<T>) {
      detail::add_converted_normal(target.values<T>(), scale, random);
    } else {
      detail::add_normal(target.values<float>(), scale, random);
    }
  });
}

}  // namespace drover
