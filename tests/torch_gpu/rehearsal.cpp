// The other cases are only as strong as the rehearsal is strict.

#include <functional>
#include <map>
#include <string>

#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/Event.h>
#include <c10/cuda/CUDAGuard.h>

#include <drover/nn.hpp>

#include "card.hpp"

namespace {
namespace strictness {

using Catch::Matchers::ContainsSubstring;
using torch::Tensor;

/// Reads on a second stream what the first writes.
double read_across_streams(bool waits) {
  const Tensor number = torch::zeros({1}, torch::kCUDA);
  torch::cuda::synchronize();
  number.add_(1);
  c10::Event written(c10::kCUDA);
  written.record(c10::cuda::getCurrentCUDAStream());
  const c10::cuda::CUDAStreamGuard other(c10::cuda::getStreamFromPool());
  if (waits) written.block(c10::cuda::getCurrentCUDAStream());
  return number.clone().item<double>();
}

void mix_devices() { static_cast<void>(torch::ones({2}, torch::kCUDA) + torch::ones({2})); }

/// Captures `total += term`, and returns the total after that and after two replays.
Tensor replay_sums(bool reads) {
  const c10::cuda::CUDAStreamGuard side(c10::cuda::getStreamFromPool());
  const Tensor total = torch::zeros({1}, torch::kCUDA);
  const Tensor term = torch::ones({1}, torch::kCUDA);
  at::cuda::CUDAGraph graph;
  graph.capture_begin();
  total.add_(term);
  if (reads) static_cast<void>(total.item<double>());
  graph.capture_end();
  const Tensor before = total.clone();
  graph.replay();
  term.fill_(10);
  graph.replay();
  return torch::cat({before, total}).cpu();
}

/// Makes a call while a stream is capturing. Returns its error and that of ending the capture.
std::string while_capturing(const std::string& call) {
  cudaStream_t stream = nullptr;
  cudaStream_t other = nullptr;
  cudaEvent_t before = nullptr;
  cudaEvent_t within = nullptr;
  void* memory = nullptr;
  C10_CUDA_CHECK(cudaStreamCreateWithPriority(&stream, cudaStreamDefault, 0));
  C10_CUDA_CHECK(cudaStreamCreateWithPriority(&other, cudaStreamNonBlocking, 0));
  C10_CUDA_CHECK(cudaEventCreateWithFlags(&before, cudaEventDisableTiming));
  C10_CUDA_CHECK(cudaEventCreateWithFlags(&within, cudaEventDisableTiming));
  C10_CUDA_CHECK(cudaMalloc(&memory, 4));
  C10_CUDA_CHECK(cudaMemsetAsync(memory, 0, 4, other));
  C10_CUDA_CHECK(cudaEventRecord(before, other));
  C10_CUDA_CHECK(cudaStreamBeginCapture(
      stream, call == "allocate" ? cudaStreamCaptureModeGlobal : cudaStreamCaptureModeRelaxed));
  C10_CUDA_CHECK(cudaMemsetAsync(memory, 0, 4, stream));
  C10_CUDA_CHECK(cudaEventRecord(within, stream));
  const std::map<std::string, std::function<cudaError_t()>> calls{
      {"nothing", [] { return cudaSuccess; }},
      {"wait", [&] { return cudaStreamSynchronize(stream); }},
      {"allocate", [&] { return cudaMalloc(&memory, 4); }},
      {"ask an event", [&] { return cudaEventQuery(within); }},
      {"follow other work", [&] { return cudaStreamWaitEvent(stream, before, 0); }},
      {"default stream", [&] { return cudaMemsetAsync(memory, 0, 4, nullptr); }},
      {"fork", [&] {
         C10_CUDA_CHECK(cudaStreamWaitEvent(other, within, 0));
         return cudaMemsetAsync(memory, 0, 4, other);
       }}};
  const std::string answer = cudaGetErrorName(calls.at(call)());
  cudaGraph_t graph = nullptr;
  const cudaError_t ending = cudaStreamEndCapture(stream, &graph);
  static_cast<void>(cudaGetLastError());
  return answer + ", " + cudaGetErrorName(ending);
}

/// The largest difference between the CPU's outputs and gradients and the GPU's.
template <class Layer, class Options>
double recurrent_error() {
  Layer layer(Options(3, 4).num_layers(2).bidirectional(true));
  const Tensor x = torch::randn({3, 2, 3});
  const auto results = [&](torch::Device device) {
    layer->zero_grad();
    layer->to(device);
    const Tensor out = std::get<0>(layer(x.to(device)));
    out.square().sum().backward();
    Tensor all = out.detach().flatten();
    for (const Tensor& each : layer->parameters()) all = torch::cat({all, each.grad().flatten()});
    return all.cpu();
  };
  const Tensor expected = results(torch::kCPU);
  const Tensor found = results(torch::kCUDA);
  return (found - expected).abs().max().item<double>();
}

TEST_CASE("the rehearsal spoils a result that was not waited for") {
  require_rehearsal();
  drover::process_pool pool{on_first_card()};
  CHECK(pool.submit<read_across_streams>(true).get() == 1);
  CHECK(pool.submit<read_across_streams>(false).get() == 0);
}

TEST_CASE("the rehearsal and a GPU agree on mixed devices, captures and recurrent layers") {
  drover::process_pool pool{on_first_card()};
  auto mixed = pool.submit<mix_devices>();
  CHECK_THAT(error_of(mixed).what(),
             ContainsSubstring("Expected all tensors to be on the same device"));
  CHECK(pool.submit<replay_sums>(false).get().equal(torch::tensor({0.0F, 11.0F})));
  CHECK(pool.submit<recurrent_error<torch::nn::LSTM, torch::nn::LSTMOptions>>().get() < 1e-4);
  CHECK(pool.submit<recurrent_error<torch::nn::GRU, torch::nn::GRUOptions>>().get() < 1e-4);
  auto reading = pool.submit<replay_sums>(true);
  CHECK_THAT(error_of(reading).what(), ContainsSubstring("when stream is capturing"));
}

TEST_CASE("the rehearsal and a GPU agree on what a capture refuses") {
  drover::process_pool pool{on_first_card()};
  const auto answer = [&](const std::string& call) {
    return pool.submit<while_capturing>(call).get();
  };
  const std::string spoilt = ", cudaErrorStreamCaptureInvalidated";
  CHECK(answer("nothing") == "cudaSuccess, cudaSuccess");
  CHECK(answer("wait") == "cudaErrorStreamCaptureUnsupported" + spoilt);
  CHECK(answer("allocate") == "cudaErrorStreamCaptureUnsupported" + spoilt);
  CHECK(answer("ask an event") == "cudaErrorCapturedEvent" + spoilt);
  CHECK(answer("follow other work") == "cudaErrorStreamCaptureIsolation" + spoilt);
  CHECK(answer("default stream") == "cudaErrorStreamCaptureImplicit" + spoilt);
  CHECK(answer("fork") == "cudaSuccess, cudaErrorStreamCaptureUnjoined");
}

}  // namespace strictness
}  // namespace
