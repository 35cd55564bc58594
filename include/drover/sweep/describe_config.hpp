#pragma once

#include <string>

#include <drover/sweep/detail/report/wording.hpp>
#include <drover/sweep/detail/store/encode.hpp>
#include <drover/sweep/detail/store/value_names.hpp>

namespace drover {

/// A config as a sweep's summary shows it, such as "lr=0.01 act=gelu widths=[64,32]". The text is
/// for people: reals keep about six digits, and the wording may change.
template <class Config>
[[nodiscard]] std::string describe_config(const Config& config) {
  return detail::trials::config_text(detail::trials::encode(config),
                                     detail::trials::names_of<Config>());
}

}  // namespace drover
