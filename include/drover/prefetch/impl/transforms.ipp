#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <type_traits>
#include <vector>

#include <drover/generator.hpp>
#include <drover/io/dtype.hpp>
#include <drover/io/shape.hpp>
#include <drover/kernels/forms.hpp>
#include <drover/os/error.hpp>
#include <drover/prefetch/detail/convert.hpp>
#include <drover/prefetch/field.hpp>
#include <drover/prefetch/transforms.hpp>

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

namespace detail {

/// One number for each position of a cycle in which every channel lasts `run` elements.
template <class T>
std::vector<T> channel_pattern(const std::vector<double>& channels, std::size_t run,
                               std::size_t size) {
  std::vector<T> pattern(size);
  const std::size_t cycle = channels.size() * run;
  for (std::size_t c = 0; c != channels.size(); ++c)
    std::fill_n(pattern.data() + (c * run), run, static_cast<T>(channels[c]));
  for (std::size_t done = cycle; done < size; done *= 2)
    std::copy_n(pattern.data(), std::min(done, size - done), &pattern[done]);
  return pattern;
}

template <class T>
void standardize(std::span<T> values, const std::vector<double>& means,
                 const std::vector<double>& deviations, std::size_t run) {
  using vector [[gnu::vector_size(16)]] = T;
  constexpr std::size_t block = 16 / sizeof(T);
  // A short cycle is repeated, so that it fills whole vectors however few the channels are.
  const std::size_t cycle = std::max(means.size(), deviations.size()) * run;
  const std::size_t size = cycle < 256 ? cycle * 16 : cycle;
  const std::vector<T> mean = channel_pattern<T>(means, run, size);
  const std::vector<T> deviation = channel_pattern<T>(deviations, run, size);
  for (std::size_t first = 0; first < values.size(); first += size) {
    const std::span<T> part = values.subspan(first, std::min(size, values.size() - first));
    std::size_t i = 0;
    for (; i + block <= part.size(); i += block) {
      vector x;
      vector centre;
      vector spread;
      std::memcpy(&x, &part[i], sizeof x);
      std::memcpy(&centre, &mean[i], sizeof x);
      std::memcpy(&spread, &deviation[i], sizeof x);
      x = (x - centre) / spread;
      std::memcpy(&part[i], &x, sizeof x);
    }
    for (; i != part.size(); ++i) part[i] = (part[i] - mean[i]) / deviation[i];
  }
}

}  // namespace detail

void normalize::describe(std::span<drover::field> fields) const {
  const drover::field& target = detail::field_at(fields, field, "normalize");
  if (target.type != dtype::float32 && target.type != dtype::float64) {
    detail::fail("cannot normalize field ", field, ", which holds ", to_string(target.type),
                 ": put a cast<float> before it");
  }
  const auto finite = [](double x) { return std::isfinite(x); };
  const auto divisor = [](double x) { return std::isfinite(x) && x > 0; };
  if (!std::ranges::all_of(mean, finite) || !std::ranges::all_of(stddev, divisor)) {
    detail::fail("normalize needs a finite mean and a finite stddev above 0; give a constant ",
                 "feature a stddev of 1");
  }
  static_cast<void>(run_length(target.sample_shape));
}

void normalize::operator()(field_refs batch, generator& /*random*/) const {
  const mutable_tensor_ref& target = batch[field];
  const std::size_t run = run_length(std::span(target.shape()).subspan(1));
  if (target.dtype() == dtype::float64) {
    detail::standardize(target.values<double>(), mean, stddev, run);
  } else {
    detail::standardize(target.values<float>(), mean, stddev, run);
  }
}

std::size_t normalize::run_length(std::span<const std::int64_t> sample) const {
  if (mean.size() == 1 && stddev.size() == 1) return 1;
  const std::int64_t at = dim < 0 ? dim + std::ssize(sample) : dim;
  const auto fits = [&](const std::vector<double>& numbers) {
    return numbers.size() == 1 || std::ssize(numbers) == sample[static_cast<std::size_t>(at)];
  };
  if (at < 0 || at >= std::ssize(sample) || !fits(mean) || !fits(stddev)) {
    detail::fail("cannot normalize dimension ", dim, " of samples of shape ",
                 detail::shape_text(sample), " with ", mean.size(), " means and ", stddev.size(),
                 " stddevs: give one, or one for each position along `dim`");
  }
  return detail::dense_bytes(dtype::uint8, sample.subspan(static_cast<std::size_t>(at) + 1));
}

}  // namespace drover
