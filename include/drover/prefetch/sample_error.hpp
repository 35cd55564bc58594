#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/os/text.hpp>

namespace drover {

/// A source threw. `what()` names the sample and repeats the message; `rethrow_nested()` throws
/// the original.
class DROVER_VISIBLE sample_error : public error, public std::nested_exception {
 public:
  /// Make it while handling the source's exception, which it nests. `cause` is that one's message.
  sample_error(std::span<const std::int64_t> samples, std::string_view cause)
      : error(detail::concat("cannot read ", name(samples), ": ", cause)),
        samples_(std::make_shared<std::vector<std::int64_t>>(samples.begin(), samples.end())) {}

  /// The sample at fault, or the whole batch if the source fills batches. Behind a subset these
  /// are indices into the source that threw. A `concatenated` gives its own, of the neighbouring
  /// samples that the part was asked for, and nests the part's error.
  [[nodiscard]] std::span<const std::int64_t> samples() const noexcept { return *samples_; }

 private:
  static std::string name(std::span<const std::int64_t> samples) {
    constexpr std::size_t most = 8;
    std::string text = samples.size() == 1 ? "sample " : "the batch of samples ";
    for (std::size_t i = 0; i != std::min(samples.size(), most); ++i) {
      text += detail::concat(i == 0 ? "" : ", ", samples[i]);
    }
    if (samples.size() > most) text += detail::concat(" and ", samples.size() - most, " more");
    return text;
  }

  std::shared_ptr<const std::vector<std::int64_t>> samples_;  // shared, so that copies never throw
};

}  // namespace drover
