#pragma once

// Loads and checks a user's arrays, and measures their scales.

#include <algorithm>
#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <drover/arena.hpp>
#include <drover/prefetch.hpp>
#include <drover/torch.hpp>

#include "sequence_data.hpp"

namespace example {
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

inline void require_finite(const char* name, const drover::shared_tensor& array) {
  require_all(
      name, array, [](const torch::Tensor& values) { return values.isfinite(); },
      "drop or fill missing and infinite values first");
}

inline void check_input_shape(const sequence_data& data) {
  const auto x = shape_of(data.x);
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
}

inline void check_shapes(const sequence_data& data) {
  check_input_shape(data);
  const auto x = shape_of(data.x);
  const auto y = shape_of(data.y);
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

inline std::vector<double> to_vector(const torch::Tensor& values) {
  return {values.const_data_ptr<double>(), values.const_data_ptr<double>() + values.numel()};
}

/// The mean and standard deviation of each feature, the last dimension.
class moments {
 public:
  void add(const torch::Tensor& batch) {
    const torch::Tensor rows = batch.flatten(0, -2).to(torch::kFloat64);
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
  std::int64_t count_ = 0;
  torch::Tensor origin_;
  torch::Tensor sum_ = torch::zeros({}, torch::kFloat64);
  torch::Tensor squares_ = sum_;
};

}  // namespace detail

/// A file that does not fit in memory is read from the disk as it is needed.
inline drover::shared_tensor load_array(const std::string& path) {
  const drover::arena arena;
  try {
    return arena.load(path);
  } catch (const drover::out_of_memory&) {
    return arena.map(path);
  }
}

/// Checks the arrays, and measures their scales on the training part alone. Throws if they cannot
/// be trained on.
inline sequence_data prepare(sequence_data data, bool classify) {
  detail::check_shapes(data);
  detail::require_finite("X", data.x);
  detail::require_finite("Y", data.y);
  if (classify) data.classes = detail::count_classes(data.y);
  if (data.x.rank() == 1) data.x = data.x.reshape({-1, 1});
  if (data.y.rank() == 1) data.y = data.y.reshape({-1, 1});

  drover::prefetch_queue training{split(data).train, {.batch_size = 256}};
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
