#pragma once

#include <memory>
#include <optional>
#include <string>

#include <drover/train/detail/step/staged_stepper.hpp>
#include <drover/train/training_step.hpp>

namespace drover::detail::steps {

class compiled_predictor final : public predictor {
 public:
  Tensor predict(loss_function function, at::TensorList batch) override {
    const c10::InferenceMode normal(false);
    const at::NoGradGuard no_grad;
    return compiler_.run([&] { return function(batch); }, batch, std::nullopt).result;
  }

  [[nodiscard]] std::string describe() const override { return compiler_.describe(); }

 private:
  compiler compiler_;
};

std::unique_ptr<predictor> make_predictor() { return std::make_unique<compiled_predictor>(); }

std::unique_ptr<stepper> make_stepper(torch::optim::Optimizer& optimiser,
                                      const step_options& options) {
  return std::make_unique<staged_stepper>(optimiser, options);
}

}  // namespace drover::detail::steps
