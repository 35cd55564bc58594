#pragma once

// One direction of one recurrent layer, on drover's kernel for CUDA. In a stack, every operand and
// result has a further first dimension, which counts the members.

#ifdef DROVER_TORCH_CUDA

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/types.h>

#include <drover/device/detail/driver.hpp>
#include <drover/device/detail/nvrtc.hpp>
#include <drover/kernels/cuda/recurrent.hpp>
#include <drover/model/detail/recurrent/kernel_operands.hpp>
#include <drover/model/detail/recurrent/operands.hpp>

namespace drover::detail::recurrent {

using namespace kernel_operands;
using kernels::cuda::layer_shape;

/// The kernels that this process has loaded.
class DROVER_VISIBLE gpu_kernels {
 public:
  enum pass : std::uint8_t { forward, backward };

  /// On the current device. Throws `error` if it cannot be compiled or loaded.
  CUfunction find(const layer_shape& shape, pass which) {
    const c10::DeviceIndex device = c10::cuda::current_device();
    C10_CUDA_CHECK(cudaSetDevice(device));  // a thread that is new to CUDA has no context yet
    const std::scoped_lock lock(mutex_);
    auto found = loaded_.find({device, shape});
    if (found == loaded_.end())
      found = loaded_.emplace(std::pair(device, shape), load(shape, device)).first;
    return found->second.at(which);
  }

 private:
  static std::array<CUfunction, 2> load(const layer_shape& shape, int device) {
    cudaDeviceProp card{};
    C10_CUDA_CHECK(cudaGetDeviceProperties(&card, device));
    CUmodule code = nullptr;
    driver().load_module(
        &code,
        nvrtc().compile_once(source_for(shape), concat("sm_", card.major, card.minor)).data());
    std::array<CUfunction, 2> both{};
    for (const pass each : {forward, backward}) {
      driver().find_kernel(&both.at(each), code,
                           shape.name_of(each == forward ? "forward" : "backward").c_str());
      driver().set_attribute(both.at(each), CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                             shape.shared_bytes());
    }
    return both;
  }

  std::mutex mutex_;
  std::map<std::pair<int, layer_shape>, std::array<CUfunction, 2>> loaded_;
};

inline layer_shape shape_of(cell kind, std::int64_t units, std::int64_t inputs) {
  return {kind == cell::lstm ? 4 : 3, static_cast<int>(units), static_cast<int>(inputs)};
}

/// As `kernel_call`. It keeps the output and a few of the cells for the backward pass.
class gpu_call {
 public:
  gpu_call(const direction& how, const operands& given)
      : how_(&how),
        stacked_(given.input.dim() == 4),
        in_{dense_rows(given.input),
            dense(given.h),
            dense(given.c),
            each_dense(given.input_weights),
            each_dense(given.hidden_weights),
            each_dense(given.input_bias),
            each_dense(given.hidden_bias)},
        shape_(shape_of(how.kind, in_.hidden_weights.size(-1), in_.input.size(-1))),
        steps_(in_.input.size(-3)),
        batch_(in_.input.size(-2)) {}

  /// With `kept`, it adds there what the backward pass needs.
  [[nodiscard]] results forward(variable_list* kept) const {
    const bool lstm = how_->kind == cell::lstm;
    const Tensor output = new_floats({steps_, batch_, shape_.units});
    const Tensor cells =
        lstm && kept != nullptr
            ? new_floats({(steps_ + shape_.chunk() - 1) / shape_.chunk(), batch_, shape_.units})
            : Tensor();
    results out{how_->every_step ? output : Tensor(), new_floats({batch_, shape_.units}),
                lstm ? new_floats({batch_, shape_.units}) : Tensor()};
    kernels::cuda::job work = job_with(output, cells);
    work.last_h = address<float>(out.h);
    work.last_c = address<float>(out.c);
    launch(gpu_kernels::forward, work);
    if (kept != nullptr) kept->insert(kept->end(), {output, cells});
    return out;
  }

  [[nodiscard]] operands backward(at::TensorList kept, const results& gradients, bool of_input,
                                  bool /*of_weights*/) const {
    const results from{dense_rows(gradients.output), dense(gradients.h), dense(gradients.c)};
    const auto like = [](const Tensor& state) {
      return state.defined() ? at::empty_like(state) : state;
    };
    operands to{of_input ? new_floats({steps_, batch_, shape_.inputs}) : Tensor(), like(in_.h),
                like(in_.c)};
    const Tensor sums = new_floats({blocks(), shape_.weights()});
    kernels::cuda::job work = job_with(kept[0], kept[1]);
    work.output_slopes = sequences_in(from.output);
    work.last_h_slopes = address<const float>(from.h);
    work.last_c_slopes = address<const float>(from.c);
    work.input_slopes = address<float>(to.input);
    work.first_h_slopes = address<float>(to.h);
    work.first_c_slopes = address<float>(to.c);
    work.weight_slopes = address<float>(sums);
    launch(gpu_kernels::backward, work);

    const std::int64_t rows = std::int64_t{shape_.gates} * shape_.units;
    const variable_list parts =
        sums.sum(-2).split_with_sizes({rows * shape_.inputs, rows * shape_.units, rows, rows}, -1);
    to.input_weights = parts[0].unflatten(-1, {rows, -1});
    to.hidden_weights = parts[1].unflatten(-1, {rows, -1});
    if (in_.input_bias.defined()) to.input_bias = parts[2], to.hidden_bias = parts[3];
    return to;
  }

 private:
  /// The members may lie apart.
  [[nodiscard]] Tensor each_dense(const Tensor& weights) const {
    return weights.defined() && stacked_ && weights[0].is_contiguous() ? weights : dense(weights);
  }

  [[nodiscard]] std::int64_t blocks() const noexcept {
    return (batch_ + shape_.samples() - 1) / shape_.samples();
  }

  /// With those sizes for each member.
  [[nodiscard]] Tensor new_floats(c10::DimVector sizes) const {
    if (stacked_) sizes.insert(sizes.begin(), in_.input.size(0));
    return in_.input.new_empty(sizes);
  }

  [[nodiscard]] static kernels::cuda::sequences sequences_in(const Tensor& rows) {
    if (!rows.defined()) return {};
    return {address<const float>(rows), rows.stride(0), rows.stride(-3), rows.stride(-2)};
  }

  [[nodiscard]] kernels::cuda::job job_with(const Tensor& output, const Tensor& cells) const {
    kernels::cuda::job work{};
    work.steps = steps_;
    work.batch = batch_;
    work.reverse = how_->reverse ? 1 : 0;
    work.input = sequences_in(in_.input);
    for (std::size_t part = 0; const Tensor& each : {in_.input_weights, in_.hidden_weights,
                                                     in_.input_bias, in_.hidden_bias}) {
      work.weights[part] = address<const float>(each);
      work.weight_strides[part++] = each.defined() ? each.stride(0) : 0;
    }
    work.first_h = address<const float>(in_.h);
    work.first_c = address<const float>(in_.c);
    work.output = address<float>(output);
    work.cells = address<float>(cells);
    return work;
  }

  void launch(gpu_kernels::pass which, kernels::cuda::job work) const {
    const c10::cuda::CUDAGuard guard(in_.input.device());
    std::array<void*, 1> arguments{&work};
    driver().launch(
        process_wide<gpu_kernels>().find(shape_, which), static_cast<unsigned>(blocks()),
        static_cast<unsigned>(stacked_ ? in_.input.size(0) : 1), 1,
        static_cast<unsigned>(shape_.threads()), 1, 1, static_cast<unsigned>(shape_.shared_bytes()),
        c10::cuda::getCurrentCUDAStream().stream(), arguments.data(), nullptr);
  }

  const direction* how_;
  bool stacked_;
  operands in_;
  layer_shape shape_;
  std::int64_t steps_;
  std::int64_t batch_;
};

}  // namespace drover::detail::recurrent

#endif
