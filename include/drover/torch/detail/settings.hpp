#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/ThreadLocalState.h>
#include <ATen/autocast_mode.h>
#include <c10/core/DefaultDtype.h>
#include <c10/util/Exception.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include <drover/torch/detail/process_state.hpp>

namespace drover::detail {

/// LibTorch's global settings, and those of this thread, as they were when this was made.
class torch_settings {
 public:
  torch_settings() {
    using at::Context;
    keep(&Context::userEnabledCuDNN, &Context::setUserEnabledCuDNN);
    keep(&Context::userEnabledMkldnn, &Context::setUserEnabledMkldnn);
    keep(&Context::userEnabledNNPACK, &Context::setUserEnabledNNPACK);
    keep(&Context::benchmarkCuDNN, &Context::setBenchmarkCuDNN);
    keep(&Context::deterministicCuDNN, &Context::setDeterministicCuDNN);
    keep(&Context::deterministicMkldnn, &Context::setDeterministicMkldnn);
    keep(&Context::deterministicFillUninitializedMemory,
         &Context::setDeterministicFillUninitializedMemory);
    keep(&Context::userEnabledFlashSDP, &Context::setSDPUseFlash);
    keep(&Context::userEnabledMemEfficientSDP, &Context::setSDPUseMemEfficient);
    keep(&Context::userEnabledMathSDP, &Context::setSDPUseMath);
    keep(&Context::userEnabledCuDNNSDP, &Context::setSDPUseCuDNN);
    keep(&Context::allowFP16BF16ReductionMathSDP, &Context::setAllowFP16BF16ReductionMathSDP);
    keep(&Context::allowFP16AccumulationCuBLAS, &Context::setAllowFP16AccumulationCuBLAS);
    keep(&Context::allowFP16ReductionCPU, &Context::setAllowFP16ReductionCPU);
    try {
      cudnn_tf32_ = at::globalContext().allowTF32CuDNN();
      precision_ = at::globalContext().float32MatmulPrecision();
    } catch (const c10::Error&) {
      has_precision_ = false;  // it was set for each backend, and these calls then refuse
    }
  }

  /// Throws `c10::Error` if a task has set the precision for one backend, or broken a capture.
  void operator()() const {
    TORCH_CHECK(!process_wide<torch_process_state>().capture_broke);
    at::Context& now = at::globalContext();
    for (const auto& [get, set, value] : switches_) {
      if ((now.*get)() != value) (now.*set)(value);
    }
    now.setDeterministicAlgorithms(deterministic_, only_warn_);
    if (has_precision_ && now.allowTF32CuDNN() != cudnn_tf32_) now.setAllowTF32CuDNN(cudnn_tf32_);
    if (has_precision_ && now.float32MatmulPrecision() != precision_) {
      constexpr std::array names{"highest", "high", "medium"};
      now.setFloat32MatmulPrecision(names.at(static_cast<std::size_t>(precision_)));
    }
    if (now.qEngine() != quantiser_) now.setQEngine(quantiser_);
    c10::set_default_dtype(dtype_);
    if (at::get_num_threads() != threads_) at::set_num_threads(threads_);
    torch::autograd::AnomalyMode::set_enabled(finds_anomalies_, checks_nan_);
    at::ThreadLocalState::setThreadLocalState(of_thread_);
    at::autocast::set_autocast_cache_enabled(caches_casts_);
    at::autocast::clear_cache();
  }

 private:
  struct setting {
    bool (at::Context::*get)() const;
    void (at::Context::*set)(bool);
    bool value;
  };

  void keep(bool (at::Context::*get)() const, void (at::Context::*set)(bool)) {
    switches_.push_back({get, set, (at::globalContext().*get)()});
  }

  std::vector<setting> switches_;
  bool deterministic_ = at::globalContext().deterministicAlgorithms();
  bool only_warn_ = at::globalContext().deterministicAlgorithmsWarnOnly();
  bool has_precision_ = true;
  bool cudnn_tf32_ = true;
  at::Float32MatmulPrecision precision_{};
  at::QEngine quantiser_ = at::globalContext().qEngine();
  caffe2::TypeMeta dtype_ = c10::get_default_dtype();
  int threads_ = at::get_num_threads();
  bool finds_anomalies_ = torch::autograd::AnomalyMode::is_enabled();
  bool checks_nan_ = torch::autograd::AnomalyMode::should_check_nan();
  at::ThreadLocalState of_thread_;  // gradient and inference modes, and autocast
  bool caches_casts_ = at::autocast::is_autocast_cache_enabled();
};

}  // namespace drover::detail
