#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/store/encode.hpp>

// Metrics by step. They decide nothing, so they stay out of the journal, in a file for each trial.
namespace drover::detail::trials {

inline constexpr const char* steps_file = "drover-steps.json";

struct step_sample {
  std::int64_t step = 0;
  double value = 0;
  int epoch = 0;  ///< counted as a `point`'s is
  double time = 0;
};

/// An even sample of one metric's reports: the first in each `stride` steps, and the latest.
struct step_curve {
  using format = extensible;
  static constexpr std::size_t most_samples = 1000;

  std::string metric{};
  std::int64_t stride = 1;
  std::vector<step_sample> samples{};

  /// `fresh` takes the place of any samples from its step on.
  void add(const step_sample& fresh) {
    while (!samples.empty() && samples.back().step >= fresh.step) samples.pop_back();
    if (samples.size() > 1 && in_one_stride(samples[samples.size() - 2], samples.back())) {
      samples.pop_back();
    }
    while (samples.size() >= most_samples) {
      stride *= 2;
      std::vector<step_sample> kept;
      for (const step_sample& each : samples) {
        if (kept.empty() || !in_one_stride(kept.back(), each)) kept.push_back(each);
      }
      samples.swap(kept);
    }
    samples.push_back(fresh);
  }

 private:
  [[nodiscard]] bool in_one_stride(const step_sample& a, const step_sample& b) const noexcept {
    return a.step / stride == b.step / stride;
  }
};

/// The curves in a trial's folder. A file that is missing or damaged has none.
inline std::vector<step_curve> read_step_curves(const std::filesystem::path& folder) {
  const std::string text = read_text(folder / steps_file);
  if (text.empty()) return {};
  try {
    auto curves = decode<std::vector<step_curve>>(parse_json(text));
    std::erase_if(curves, [](const step_curve& each) {
      return each.stride < 1 || each.samples.empty() ||
             each.samples.size() > step_curve::most_samples;
    });
    return curves;
  } catch (const json::exception&) {
    return {};
  } catch (const error&) {
    return {};
  }
}

}  // namespace drover::detail::trials
