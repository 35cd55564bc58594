#pragma once

#include <stdexcept>

#include <drover/pool.hpp>

namespace support {

/// The error of a task or a gang that must fail.
template <class Future>
drover::task_error error_of(Future&& doomed) {
  try {
    doomed.get();
  } catch (const drover::task_error& failed) {
    return failed;
  }
  throw std::logic_error("the task succeeded");
}

}  // namespace support
