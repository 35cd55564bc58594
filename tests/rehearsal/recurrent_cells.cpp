// Without cuDNN, LibTorch's recurrent layers on a GPU call these operators, which have no kernel
// for the CPU. A workspace holds the activated gates, side by side.

#include <optional>
#include <tuple>
#include <vector>

#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros_like.h>
#include <torch/library.h>

namespace {

using at::Tensor;
using optional_tensor = std::optional<Tensor>;

bool is_given(const optional_tensor& tensor) { return tensor && tensor->defined(); }

Tensor biased(const Tensor& gates, const optional_tensor& bias) {
  return is_given(bias) ? gates + *bias : gates;
}

Tensor bias_gradient(const Tensor& gates, bool has_bias) {
  return has_bias ? gates.sum(0) : Tensor();
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell(const Tensor& from_input, const Tensor& from_hidden,
                                             const Tensor& c, const optional_tensor& input_bias,
                                             const optional_tensor& hidden_bias) {
  const Tensor gates = biased(from_input, input_bias) + biased(from_hidden, hidden_bias);
  const std::vector<Tensor> g = gates.chunk(4, 1);  // input, forget, cell, output
  for (const Tensor& each : {g[0], g[1], g[3]}) each.sigmoid_();
  const Tensor next = (g[1] * c) + (g[0] * g[2].tanh_());
  return {g[3] * next.tanh(), next, gates};
}

std::tuple<Tensor, Tensor, Tensor> lstm_cell_backward(const optional_tensor& grad_h,
                                                      const optional_tensor& grad_c,
                                                      const Tensor& c, const Tensor& next,
                                                      const Tensor& gates, bool has_bias) {
  const std::vector<Tensor> g = gates.chunk(4, 1);
  const Tensor dh = is_given(grad_h) ? *grad_h : at::zeros_like(c);
  const Tensor squashed = next.tanh();
  const Tensor dc = biased(dh * g[3] * (1 - squashed.square()), grad_c);
  const Tensor d = at::cat({dc * g[2] * g[0] * (1 - g[0]), dc * c * g[1] * (1 - g[1]),
                            dc * g[0] * (1 - g[2].square()), dh * squashed * g[3] * (1 - g[3])},
                           1);
  return {d, dc * g[1], bias_gradient(d, has_bias)};
}

std::tuple<Tensor, Tensor> gru_cell(const Tensor& from_input, const Tensor& from_hidden,
                                    const Tensor& h, const optional_tensor& input_bias,
                                    const optional_tensor& hidden_bias) {
  const std::vector<Tensor> a = biased(from_input, input_bias).chunk(3, 1);
  const std::vector<Tensor> b = biased(from_hidden, hidden_bias).chunk(3, 1);
  const Tensor reset = (a[0] + b[0]).sigmoid();
  const Tensor update = (a[1] + b[1]).sigmoid();
  const Tensor fresh = (a[2] + (reset * b[2])).tanh();
  return {fresh + (update * (h - fresh)), at::cat({reset, update, fresh, h, b[2]}, 1)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_cell_backward(const Tensor& grad,
                                                                     const Tensor& kept,
                                                                     bool has_bias) {
  const std::vector<Tensor> k = kept.chunk(5, 1);  // as gru_cell lists them
  const Tensor fresh = grad * (1 - k[1]) * (1 - k[2].square());
  const Tensor reset = fresh * k[4] * k[0] * (1 - k[0]);
  const Tensor update = grad * (k[3] - k[2]) * k[1] * (1 - k[1]);
  const Tensor input = at::cat({reset, update, fresh}, 1);
  const Tensor hidden = at::cat({reset, update, fresh * k[0]}, 1);
  return {input, hidden, grad * k[1], bias_gradient(input, has_bias),
          bias_gradient(hidden, has_bias)};
}

torch::Library add_cell_kernels() {
  torch::Library library = MAKE_TORCH_LIBRARY_IMPL(aten, CPU);
  library.impl("_thnn_fused_lstm_cell", lstm_cell);
  library.impl("_thnn_fused_lstm_cell_backward_impl", lstm_cell_backward);
  library.impl("_thnn_fused_gru_cell", gru_cell);
  library.impl("_thnn_fused_gru_cell_backward", gru_cell_backward);
  return library;
}

const torch::Library cpu_kernels = add_cell_kernels();

}  // namespace
