#pragma once

// Whether drover's kernel for CUDA may take a layer.

#include <cstdint>

#include <drover/model/detail/recurrent/autograd.hpp>

#ifdef DROVER_TORCH_CUDA
#include <future>
#include <map>
#include <mutex>
#include <utility>

#include <c10/core/InferenceMode.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#endif

namespace drover::detail::recurrent {

#ifdef DROVER_TORCH_CUDA

/// The results of a small layer and all its gradients. On the CPU they are LibTorch's. It
/// has more samples than a block and more steps than a chunk, and draws no random number.
inline Tensor fingerprint_of(const direction& how, const layer_shape& shape, at::Device device) {
  variable_list leaves;
  auto next = [&, phase = 0.0](at::IntArrayRef sizes) mutable {
    return (0.4 * at::arange(c10::multiply_integers(sizes), at::kFloat).mul(2.3).add(++phase).sin())
        .view(sizes)
        .to(device);
  };
  const auto leaf = [&](at::IntArrayRef sizes) {
    return leaves.emplace_back(next(sizes).requires_grad_());
  };
  const std::int64_t batch = shape.samples() + 1;
  const std::int64_t rows = std::int64_t{shape.gates} * shape.units;
  const operands in{leaf({shape.chunk() + 3, batch, shape.inputs}),
                    leaf({batch, shape.units}),
                    how.kind == cell::lstm ? leaf({batch, shape.units}) : Tensor(),
                    leaf({rows, shape.inputs}),
                    leaf({rows, shape.units}),
                    leaf({rows}),
                    leaf({rows})};
  const results out = device.is_cpu() ? step_by_step(how, in) : run_direction(how, in);
  variable_list all{out.output, out.h};
  if (how.kind == cell::lstm) all.push_back(out.c);
  variable_list slopes;
  for (const Tensor& each : all) slopes.push_back(next(each.sizes()));
  for (Tensor& each : torch::autograd::grad(all, leaves, slopes)) all.push_back(std::move(each));
  for (Tensor& each : all) each = each.detach().cpu().flatten();
  return at::cat(all);
}

struct DROVER_VISIBLE checked_layers {
  std::mutex mutex;
  std::map<std::pair<int, layer_shape>, bool> agree;  // by device
};

/// At its first use on a card, a shape's kernel is compiled and compared with LibTorch's layer.
inline bool runs_on_gpu(cell kind, std::int64_t units, std::int64_t inputs, at::Device device) {
  if (units > layer_shape::most_units || inputs > layer_shape::most_inputs) return false;
  const std::pair<int, layer_shape> key{device.index(), shape_of(kind, units, inputs)};
  auto& known = process_wide<checked_layers>();
  const std::scoped_lock lock(known.mutex);
  if (known.agree.contains(key)) return known.agree.at(key);
  if (c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None)
    return false;
  try {
    // Another thread has none of the caller's modes, and no step that is being recorded sees it.
    std::async(std::launch::async, [&] {
      for (const bool reverse : {false, true}) {
        const direction how{.kind = kind, .reverse = reverse};
        if (!at::allclose(fingerprint_of(how, key.second, device),
                          fingerprint_of(how, key.second, at::kCPU), 1e-3, 1e-3)) {
          fail("its results differ from LibTorch's");
        }
      }
    }).get();
    return known.agree[key] = true;
  } catch (const error& e) {
    notice("a recurrent layer of ", units,
           " units runs on LibTorch, and not on drover's kernel: ", e.what());
    return known.agree[key] = false;
  }
}

#else

inline bool runs_on_gpu(cell /*kind*/, std::int64_t /*units*/, std::int64_t /*inputs*/,
                        at::Device /*device*/) {
  return false;
}

#endif

}  // namespace drover::detail::recurrent
