#pragma once

#include <cstddef>

#include <drover/cpus.hpp>
#include <drover/os/limits.hpp>
#include <drover/os/this_process.hpp>

namespace drover {

std::size_t usable_cpus() {
  const std::size_t share = detail::process_wide<detail::cpu_share>().threads;
  return share != 0 ? share : detail::cpu_budget();
}

}  // namespace drover
