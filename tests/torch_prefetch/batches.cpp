#include <dlfcn.h>

#include <cstdint>
#include <vector>

#include <ATen/Context.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <drover/arena.hpp>
#include <drover/prefetch.hpp>
#include <drover/torch/batches.hpp>
#include <drover/torch/device.hpp>

#include "prefetch/helpers.hpp"
#include "support/catch_after_torch.hpp"

using drover::as_torch;
using drover::prefetch_queue;
using helpers::count_up;
using helpers::counting;

namespace {

auto sentence_queue() {
  const std::vector<helpers::indices> rows{{7}, {8, 9}};
  return prefetch_queue{
      drover::rows(drover::ragged_tensor::from_rows(drover::arena(), rows), count_up(0, 2)),
      {},
      drover::keep_on_host{2}};
}

}  // namespace

TEST_CASE("one loop trains a model on whatever device there is") {
  const torch::Device device = drover::torch_device();
  CHECK(device.is_cuda() == at::hasCUDA());
  const torch::Tensor x = torch::linspace(-1, 1, 200).reshape({200, 1});
  const torch::Tensor y = 3 * x;
  prefetch_queue batches{drover::rows(drover::as_ref(x), drover::as_ref(y)),
                         {.batch_size = 16, .shuffle = true}};
  const torch::Tensor weight = torch::zeros({1}, torch::device(device).requires_grad(true));
  for (int epoch = 0; epoch != 5; ++epoch) {
    for (const auto& [inputs, targets] : as_torch(batches.epoch(epoch))) {
      torch::mse_loss(inputs * weight, targets).backward();
      weight.data().sub_(0.5 * weight.grad());
      weight.grad().zero_();
    }
  }
  CHECK(torch::allclose(weight.cpu(), torch::full({1}, 3.0F), 1e-3));
  CHECK(batches.position() == drover::queue_position{4, 13});
}

TEST_CASE("kept slices outlive the queue, and writing to a batch spares the data") {
  const auto data = counting<std::int64_t>({40, 2});
  std::vector<torch::Tensor> kept;
  for (const auto& [rows] : as_torch(
           prefetch_queue{drover::rows(data), {.batch_size = 2, .threads = 1, .depth = 2}}.epoch(
               0))) {
    kept.push_back(rows.mul_(2).select(1, 0));
  }
  CHECK(torch::cat(kept).cpu().equal(torch::arange(0, 160, 4)));
  CHECK(as_torch(data).flatten().equal(torch::arange(80)));
}

TEST_CASE("a field becomes a CPU tensor with no copy") {
  const auto [values] =
      helpers::whole(drover::rows(counting<float>({3, 4})), drover::cast<drover::bfloat16>{});
  const torch::Tensor view = as_torch(values.transpose(0, 1));
  CHECK(view.data_ptr() == values.data());
  CHECK(view.equal(torch::arange(12).reshape({3, 4}).t().to(torch::kBFloat16)));
}

TEST_CASE("the device can be chosen, and lengths stay on the host") {
  auto queue = sentence_queue();
  for (const torch::Device device : {drover::torch_device(), torch::Device(torch::kMeta)}) {
    auto batches = as_torch(queue.epoch(0), device);
    REQUIRE(batches.size() == 1);
    const auto [tokens, lengths, labels] = *batches.begin();
    CHECK(tokens.device() == device);
    CHECK(lengths.equal(torch::tensor({1, 2})));
    CHECK(labels.is_cpu());
  }
}

TEST_CASE("asking for CUDA where there is none is an error") {
  if (at::hasCUDA()) SKIP("there is a GPU");
  CHECK_THROWS_WITH(as_torch(sentence_queue().epoch(0), torch::kCUDA),
                    Catch::Matchers::ContainsSubstring("cannot send batches to cuda"));
}

TEST_CASE("a worker uses the GPU that it was given, or else the CPU") {
  using namespace drover::detail;
  process_wide<cpu_share>().threads = 1;
  const torch::Device without = drover::torch_device();
  current_task().device.emplace();
  const torch::Device with = drover::torch_device();
  current_task().device.reset();
  process_wide<cpu_share>().threads = 0;
  CHECK(without == torch::kCPU);
  CHECK(with == torch::Device(torch::kCUDA, 0));
}

TEST_CASE("batches reach a GPU intact behind slow kernels, on any stream", "[gpu]") {
  if (!at::hasCUDA()) SKIP("LibTorch finds no GPU");
  constexpr std::int64_t rows = 2000;
  constexpr std::int64_t width = 4096;
  const torch::Device device = drover::torch_device();
  prefetch_queue queue{drover::rows(counting<std::int64_t>({rows, width})), {.batch_size = 4}};
  // A rehearsal's streams lag by themselves.
  const std::int64_t side = ::dlsym(RTLD_DEFAULT, "simulatorLaunch") != nullptr ? 2 : 2048;
  const torch::Tensor load = torch::rand({side, side}, device);
  const c10::impl::VirtualGuardImpl cuda(torch::kCUDA);
  for (const c10::Stream stream : {cuda.getDefaultStream(device), cuda.getNewStream(device)}) {
    const c10::StreamGuard guard(stream);
    std::vector<torch::Tensor> copies;
    for (const auto& [values] : as_torch(queue.epoch(0))) {
      if (copies.size() % 3 == 0) static_cast<void>(load.mm(load));
      copies.push_back(values.clone());
    }
    CHECK(torch::cat(copies).cpu().flatten().equal(torch::arange(rows * width)));
  }
  CHECK(queue.stats().pinned_bytes == queue.stats().ring_bytes);
}
