#pragma once

// The data for lstm.cpp: it checks the arrays, splits them and standardises their batches. The
// arrays stay as they were loaded, in whatever dtype, and only batches are converted.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <drover/arena.hpp>
#include <drover/prefetch.hpp>
#include <drover/torch.hpp>

namespace example {

/// A plain struct, so tasks can take it. Its tensors cross as handles, not copies.
struct sequence_data {
  drover::shared_tensor x;  ///< [samples, steps, features], or [steps, features] with a window
  drover::shared_tensor y;  ///< [samples or steps, outputs]
  std::int64_t window = 0;  ///< zero if `x` is already cut into samples
  std::int64_t horizon = 1;
  std::int64_t classes = 0;  ///< zero for regression
  drover::normalize x_scale{.field = 0};
  drover::normalize y_scale{.field = 1};
};

/// Holds out the last fifth, so that time never runs backwards. Labelled samples are often sorted
/// by class, so they give up a random fifth instead.
inline auto split(const sequence_data& data) {
  if (data.window > 0) {
    return drover::time_split(
        drover::windows(data.x, data.y, {.length = data.window, .horizon = data.horizon}), 0.8);
  }
  const auto samples = drover::rows(data.x, data.y);
  return data.classes > 0 ? drover::k_fold(samples, {.folds = 5, .shuffle = true})
                          : drover::time_split(samples, 0.8);
}

/// Standardised float32 batches. Scaling comes first, in float64, since float32 would round away
/// a small signal on a large offset.
template <class Source>
auto batches_of(const sequence_data& data, Source part, const drover::queue_options& options) {
  return drover::prefetch_queue{std::move(part),
                                options,
                                drover::cast<double>{0},
                                data.x_scale,
                                drover::cast<float>{0},
                                drover::cast<double>{1},
                                data.y_scale,
                                drover::cast<float>{1}};
}

/// Three features, and a target that depends on how they were several steps ago.
inline sequence_data generated_series(const drover::arena& arena) {
  constexpr int steps = 4000;
  const auto x = arena.allocate<float>({steps, 3});
  const auto y = arena.allocate<float>({steps});
  const auto input = x.view<float, 2>();
  const auto target = y.values<float>();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the same series every time
  std::normal_distribution<float> noise;
  for (unsigned t = 0; t != steps; ++t) {
    input(t, 0) = std::sin(static_cast<float>(t) * 0.13F) + (0.1F * noise(random));
    input(t, 1) = (t > 0 ? 0.8F * input(t - 1, 1) : 0.0F) + (0.6F * noise(random));
    input(t, 2) = noise(random);
    if (t >= 8) {
      target[t] =
          (input(t - 8, 0) * input(t - 3, 1)) + (0.5F * input(t - 5, 2)) + (0.1F * noise(random));
    }
  }
  return {.x = x.freeze(), .y = y.freeze(), .window = 16};
}

namespace detail {

template <class... Parts>
[[noreturn]] void reject(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  throw std::runtime_error(text.str());
}

inline c10::IntArrayRef shape_of(const drover::shared_tensor& array) { return array.shape(); }

/// Rejects the first element that fails `test`, which sees a few float64 rows at a time.
template <class Test>
void require_all(const char* name, const drover::shared_tensor& array, Test test,
                 const char* advice) {
  const torch::Tensor all = drover::as_torch(array);
  if (all.is_complex()) reject(name, " is complex; save its real and imaginary parts as features");
  const std::int64_t rows = std::max<std::int64_t>((1 << 20) / all[0].numel(), 1);
  for (std::int64_t first = 0; first < all.size(0); first += rows) {
    const torch::Tensor part = all.slice(0, first, first + rows).to(torch::kFloat64);
    const torch::Tensor failed = test(part).logical_not();
    if (!failed.any().item<bool>()) continue;
    const torch::Tensor place = failed.nonzero()[0].contiguous();
    drover::shape index(place.data_ptr<std::int64_t>(),
                        place.data_ptr<std::int64_t>() + place.numel());
    index[0] += first;
    reject(name, c10::IntArrayRef(index), " is ", part.masked_select(failed)[0].item<double>(),
           "; ", advice);
  }
}

inline void check_shapes(const sequence_data& data) {
  const auto x = shape_of(data.x);
  const auto y = shape_of(data.y);
  if (data.x.numel() == 0 || x.empty() || x.size() > 3) {
    reject("X has shape ", x,
           ", but must be [samples, steps, features], or [steps, features] with ",
           "--window N, and not empty");
  }
  if (data.window == 0 && x.size() < 3) {
    reject("X has shape ", x,
           ". If it is one series, [steps, features], add --window N. If each row ",
           "is a sample with one feature, save X[:, :, None]");
  }
  if (data.window > 0 && x.size() == 3) {
    reject("X has shape ", x, ", so it is already cut into samples; leave out --window");
  }
  if (data.y.numel() == 0 || y.empty() || y.size() > 2 || y[0] != x[0]) {
    reject("Y has shape ", y, ", but must be [", x[0], "] or [", x[0],
           ", outputs]: one target for each ", data.window > 0 ? "step" : "sample", " of X");
  }
  if (x[0] < 5) reject("X has shape ", x, ", too few rows to hold a fifth out; use more data");
}

inline std::int64_t count_classes(const drover::shared_tensor& y) {
  if (y.numel() != y.size(0)) {
    reject("--classify needs one label a row, but Y has shape ", shape_of(y),
           "; if it is one-hot, save Y.argmax(1)");
  }
  const auto is_label = [](const torch::Tensor& v) {
    return (v >= 0) & (v < 1e5) & (v == v.floor());
  };
  require_all(
      "Y", y, is_label,
      "--classify needs labels 0, 1, 2, ..., as numpy.unique(Y, return_inverse=True)[1] gives");
  return drover::as_torch(y).to(torch::kInt64).max().item<std::int64_t>() + 1;
}

/// The mean and standard deviation of each feature, the last dimension.
class moments {
 public:
  void add(const torch::Tensor& batch) {
    const torch::Tensor rows = batch.flatten(0, -2);
    if (count_ == 0) origin_ = rows[0].clone();  // so that the squares stay small
    const torch::Tensor centred = rows - origin_;
    sum_ = sum_ + centred.sum(0);
    squares_ = squares_ + centred.square().sum(0);
    count_ += rows.size(0);
  }

  void store(drover::normalize& scale) const {
    const torch::Tensor mean = sum_ / count_;
    const torch::Tensor variance = (squares_ / count_) - mean.square();
    scale.mean = to_vector(origin_ + mean);
    scale.stddev = to_vector(torch::where(variance > 0, variance.sqrt(), 1.0));
  }

 private:
  static std::vector<double> to_vector(const torch::Tensor& values) {
    return {values.data_ptr<double>(), values.data_ptr<double>() + values.numel()};
  }

  std::int64_t count_ = 0;
  torch::Tensor origin_;
  torch::Tensor sum_ = torch::zeros({}, torch::kFloat64);
  torch::Tensor squares_ = sum_;
};

}  // namespace detail

/// Checks the arrays, and measures their scales on the training part alone. Throws if they cannot
/// be trained on.
inline sequence_data prepare(sequence_data data, bool classify) {
  detail::check_shapes(data);
  const auto finite = [](const torch::Tensor& values) { return values.isfinite(); };
  detail::require_all("X", data.x, finite, "drop or fill missing and infinite values first");
  detail::require_all("Y", data.y, finite, "drop or fill missing and infinite values first");
  if (classify) data.classes = detail::count_classes(data.y);
  if (data.x.rank() == 1) data.x = data.x.reshape({-1, 1});
  if (data.y.rank() == 1) data.y = data.y.reshape({-1, 1});

  drover::prefetch_queue training{
      split(data).train, {.batch_size = 256}, drover::cast<double>{0}, drover::cast<double>{1}};
  detail::moments x;
  detail::moments y;
  for (const auto& [inputs, targets] : drover::as_torch(training.epoch(0), torch::kCPU)) {
    x.add(inputs);
    y.add(targets);
  }
  x.store(data.x_scale);
  if (!classify) y.store(data.y_scale);
  return data;
}

}  // namespace example
