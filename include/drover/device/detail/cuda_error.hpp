#pragma once

#include <string>

#include <drover/os/error.hpp>

namespace drover::detail {

/// A call to the CUDA driver failed. It needs no toolkit header, so any pool can recognise it.
class DROVER_VISIBLE cuda_error : public error {
 public:
  cuda_error(int code, const std::string& message) : error(message), code_(code) {}

  /// The `CUresult`.
  [[nodiscard]] int code() const noexcept { return code_; }
  [[nodiscard]] bool is_out_of_memory() const noexcept { return code_ == 2; }

 private:
  int code_;
};

}  // namespace drover::detail
