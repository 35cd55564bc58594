// Views, codecs, state dicts and hooks, with no pool.

#include <cstdint>
#include <filesystem>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <torch/torch.h>

#include <drover/arena.hpp>
#include <drover/torch.hpp>

#include "support/catch_after_torch.hpp"
#include "support/python.hpp"
#include "support/scratch.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;
using tensor_codec = drover::codec<torch::Tensor>;
namespace nn = torch::nn;

/// python_model.py builds the same one.
struct model : nn::Module {
  explicit model(std::int64_t hidden = 4)
      : lstm(register_module("lstm", nn::LSTM(nn::LSTMOptions(3, hidden).bidirectional(true)))),
        head(register_module(
            "head", nn::Sequential(nn::BatchNorm1d(2 * hidden), nn::ReLU(),
                                   nn::Linear(nn::LinearOptions(2 * hidden, 2).bias(false))))) {}

  torch::Tensor operator()(const torch::Tensor& x) {
    return head->forward(std::get<0>(lstm(x))[-1]);
  }

  nn::LSTM lstm;
  nn::Sequential head;
};

bool same(const torch::Tensor& a, const torch::Tensor& b) {
  return a.scalar_type() == b.scalar_type() && a.equal(b);
}

bool same(const drover::tensor_dict& a, const drover::tensor_dict& b) {
  return std::ranges::equal(a, b, [](const auto& x, const auto& y) {
    return x.first == y.first && same(x.second, y.second);
  });
}

}  // namespace

TEST_CASE("every dtype means the same to drover and LibTorch") {
  for (std::size_t i = 0; i != drover::detail::dtype_count; ++i) {
    const auto type = static_cast<drover::dtype>(i);
    CAPTURE(to_string(type));
    CHECK(drover::to_dtype(drover::to_scalar_type(type)) == type);
    const auto tensor = drover::arena().allocate(type, {2});
    const torch::Tensor view = drover::as_torch(tensor);
    view.copy_(torch::tensor({0, 1}));
    drover::detail::visit_dtype(type, [&]<class T>(std::type_identity<T>) {
      CHECK((tensor[1].item<T>() == static_cast<T>(1.0F)));
      if constexpr (std::is_integral_v<T>) CHECK(view.is_signed() == std::is_signed_v<T>);
    });
  }
  CHECK_THROWS_WITH(drover::to_dtype(torch::kFloat8_e5m2), ContainsSubstring("Float8_e5m2"));
}

TEST_CASE("a view shares the tensor's memory, and keeps it alive") {
  const drover::arena arena;
  const torch::Tensor original = torch::arange(24.0).reshape({4, 6});
  torch::Tensor row;
  {
    const auto shared = drover::to_shared(arena, original).slice(1, 1, 6, 2).transpose(0, 1);
    const torch::Tensor view = drover::as_torch(shared);
    CHECK(view.const_data_ptr() == static_cast<const void*>(shared.data()));
    row = view[1];
  }
  CHECK(same(row, original.select(1, 3)));
  CHECK(arena.used_bytes() > 0);
  row.reset();
  CHECK(arena.used_bytes() == 0);
}

TEST_CASE("a view's storage reaches no further than its own elements") {
  const auto dataset = drover::arena().allocate<float>({1000, 8}).freeze();
  CHECK(drover::as_torch(dataset.slice(0, 500, 510)).storage().nbytes() == 320);
  CHECK(drover::as_torch(dataset.slice(0, 5, 5)).sizes().vec() == drover::shape{0, 8});
  CHECK(drover::as_torch(dataset[0][0]).dim() == 0);
}

TEST_CASE("a LibTorch tensor is borrowed in place, or refused with the remedy") {
  const support::scratch dir;
  const torch::Tensor columns = torch::arange(6).reshape({2, 3}).t();
  CHECK(static_cast<const void*>(drover::as_ref(columns).data()) == columns.const_data_ptr());
  drover::save_npy(dir / "x.npy", drover::as_ref(columns));
  CHECK(same(drover::as_torch(drover::arena().load(dir / "x.npy")), columns));

  const auto [tensor, remedy] = GENERATE(values<std::pair<torch::Tensor, const char*>>(
      {{torch::Tensor(), "defined()"},
       {torch::eye(2).to_sparse(), "to_dense()"},
       {torch::empty({2}, torch::kMeta), "meta"},
       {torch::ones({2}, torch::kComplexFloat).conj(), "resolve_conj()"}}));
  CHECK_THROWS_WITH(drover::as_ref(tensor), ContainsSubstring(remedy));
}

TEST_CASE("a tensor of any form decodes to a private, contiguous copy") {
  const std::int64_t rows = GENERATE(4, 40'000);
  const torch::Tensor real = torch::randn({rows, 3});
  const torch::Tensor complex = torch::randn({rows, 3}, torch::kComplexDouble);
  int form = 0;
  for (const torch::Tensor& sent :
       {real, real.t(), real[1][1], real.slice(0, 0, 0), real[0].expand({rows, 3}), real > 0,
        real.to(torch::kBFloat16), real.to(torch::kFloat8_e4m3fn), complex.conj(),
        torch::imag(complex.conj()), real.clone().requires_grad_() * 2}) {
    CAPTURE(rows, form++);
    const torch::Tensor got = tensor_codec::decode(tensor_codec::encode(sent));
    CHECK(got.scalar_type() == sent.scalar_type());
    CHECK(got.is_contiguous());
    CHECK_FALSE((got.requires_grad() || got.is_conj() || got.is_neg() || got.is_alias_of(sent)));
    CHECK(got.to(torch::kComplexDouble).equal(sent.to(torch::kComplexDouble)));
    got.zero_();  // a read-only one would fault
  }
  CHECK_FALSE(tensor_codec::decode(tensor_codec::encode({})).defined());
  CHECK_THROWS_WITH(tensor_codec::encode(real.to_sparse()), ContainsSubstring("to_dense()"));
}

TEST_CASE("a small view goes in the message, and a large tensor through shared memory") {
  const torch::Tensor large = torch::zeros({1 << 16, 4});
  const auto slice = tensor_codec::encode(large.slice(0, 7, 17));
  CHECK(slice.small.size() == 160);
  CHECK_FALSE(slice.large);
  CHECK(tensor_codec::encode(large).small.empty());
}

TEST_CASE("a state dict is a snapshot that restores parameters and buffers") {
  model net;
  const torch::Tensor x = torch::randn({5, 6, 3});
  net(x);  // moves the running statistics
  const drover::tensor_dict snapshot = drover::state_dict(net);
  net(x);
  CHECK(snapshot.at("head.0.num_batches_tracked").item<int>() == 1);

  model other;
  other.to(torch::kFloat64);
  drover::load_state_dict(other, snapshot);
  CHECK(other.parameters().front().requires_grad());
  for (const auto& [name, tensor] : drover::state_dict(other)) {
    CHECK(tensor.equal(snapshot.at(name).to(tensor.scalar_type())));
  }
}

TEST_CASE("a state dict that does not fit is refused whole, naming each difference") {
  model net;
  const drover::tensor_dict before = drover::state_dict(net);
  drover::tensor_dict state = drover::state_dict(model());
  state.erase("lstm.bias_hh_l0");
  state["head.2.weight"] = torch::ones({1, 8});  // which would broadcast
  state["extra"] = torch::ones({1});
  CHECK_THROWS_WITH(
      drover::load_state_dict(net, state),
      ContainsSubstring("lstm.bias_hh_l0 is missing") &&
          ContainsSubstring("head.2.weight has shape [1, 8], but the model's is [2, 8]") &&
          ContainsSubstring("extra is not in the model"));
  CHECK(same(drover::state_dict(net), before));
}

TEST_CASE("a prefix on every name is named, with the way to be rid of it") {
  model net;
  drover::tensor_dict compiled;
  for (const auto& [name, tensor] : drover::state_dict(net)) compiled["_orig_mod." + name] = tensor;
  CHECK_THROWS_WITH(
      drover::load_state_dict(net, compiled),
      ContainsSubstring("removeprefix(\"_orig_mod.\")") && !ContainsSubstring("missing"));
  const nn::Linear layer(2, 2);
  CHECK_THROWS_WITH(drover::load_state_dict(nn::Sequential(layer), drover::state_dict(layer)),
                    ContainsSubstring("begin with \"0.\""));
}

TEST_CASE("a weight that two layers share needs only one of its names") {
  const nn::Linear layer(nn::LinearOptions(2, 2).bias(false));
  const nn::Sequential twice(layer, layer);
  drover::load_state_dict(twice, {{"1.weight", torch::eye(2)}});
  CHECK(same(drover::state_dict(twice).at("0.weight"), torch::eye(2)));
  CHECK_THROWS_WITH(drover::load_state_dict(twice, {}), ContainsSubstring("0.weight is missing"));
}

TEST_CASE("a state dict is saved and read back, and a bad entry is named") {
  const support::scratch dir;
  drover::tensor_dict state = drover::state_dict(model());
  state["strided"] = torch::randn({3, 2}, torch::kBFloat16).t();
  state["empty"] = torch::empty({0, 2});
  drover::save_state_dict(dir / "x", state);
  CHECK(same(drover::read_state_dict(dir / "x"), state));
  CHECK_THROWS_WITH(drover::save_state_dict(dir / "x", {{"hole", torch::Tensor()}}),
                    ContainsSubstring("hole"));
}

TEST_CASE("reading the best model of a trial that saved none says what it lacks") {
  CHECK_THROWS_AS(drover::read_state_dict({}), drover::file_error);
  CHECK_THROWS_WITH(drover::read_state_dict({}), ContainsSubstring("drover::checkpoint"));
}

TEST_CASE("a model's weights go to PyTorch and back, and compute the same") {
  const support::scratch dir;
  model net;
  const torch::Tensor x = torch::randn({5, 6, 3});
  net(x);
  net.eval();
  drover::save_state_dict(dir / "cpp.safetensors", drover::state_dict(net));
  drover::save_state_dict(dir / "cpp_run.safetensors", {{"x", x}, {"y", net(x)}});
  support::run_python({PYTHON_MODEL_SCRIPT, dir.path()});

  const torch::Tensor expected = drover::read_state_dict(dir / "python_run.safetensors").at("y");
  CHECK_FALSE(net(x).allclose(expected, 1e-4, 1e-5));
  drover::load_state_dict(net, drover::read_state_dict(dir / "python.safetensors"));
  CHECK(net(x).allclose(expected, 1e-4, 1e-5));
}

TEST_CASE("every bit of a seed matters") {
  const auto draw = [](std::uint64_t seed) {
    drover::detail::framework().seed(seed);
    return torch::rand({4});
  };
  CHECK(draw(7).equal(draw(7)));
  for (unsigned bit = 0; bit != 64; ++bit) {
    CHECK_FALSE(draw(7).equal(draw(7 ^ (std::uint64_t{1} << bit))));
  }
}

TEST_CASE("each form of running out of memory is recognised") {
  using drover::detail::fault;
  const auto classify = drover::detail::framework().classify;
  const c10::SourceLocation here{.function = "f", .file = "f.cpp", .line = 1};
  const auto of_text = [&](const char* text) { return classify(c10::Error(here, text)); };

  CHECK(classify(c10::OutOfMemoryError(here, "Tried to allocate 2 GiB")) == fault::device_memory);
  CHECK(classify(c10::AcceleratorError(here, 2, "")) == fault::device_memory);
  CHECK(classify(std::runtime_error("TorchScript: CUDA out of memory.")) == fault::device_memory);
  CHECK(of_text("CUDA driver error: out of memory") == fault::device_memory);
  for (const char* text :
       {"CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate`",
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED", "cuDNN error: CUDNN_STATUS_NOT_INITIALIZED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"}) {
    CAPTURE(text);
    CHECK(of_text(text) == fault::probable_device_memory);
  }
  CHECK(classify(c10::AcceleratorError(here, 700, "an illegal memory access")) == fault::device);
  CHECK(of_text("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED") == fault::device);
  CHECK(of_text("cuDNN error: CUDNN_STATUS_BAD_PARAM") == fault::none);
  CHECK(classify(std::bad_alloc()) == fault::host_memory);

  const auto of_call = [&](auto call) {
    try {
      call();
    } catch (const std::exception& e) {
      return classify(e);
    }
    throw std::logic_error("nothing was thrown");
  };
  CHECK(of_call([] { return torch::empty({std::int64_t{1} << 58U}); }) == fault::host_memory);
  CHECK(of_call([] { return torch::ones({2}) + torch::ones({3}); }) == fault::none);
}
