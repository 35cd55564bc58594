// Exported models on a GPU. Their files were exported on a CPU.

#include <filesystem>
#include <stdexcept>
#include <string>
#include <vector>

#include <drover/exported.hpp>
#include <drover/nn.hpp>

#include "card.hpp"

namespace {
namespace exported {

std::filesystem::path file(const std::string& model) {
  return std::filesystem::path(__FILE__).parent_path() / "../torch_exported/stored" /
         (model + ".pt2");
}

std::vector<torch::Tensor> inputs_for(const std::string& model, torch::Device device) {
  torch::manual_seed(1);
  if (model == "cnn") return {torch::randn({5, 1, 6, 6}).to(device)};
  if (model == "lstm") return {torch::randn({5, 4, 3}).to(device)};
  if (model == "transformer") return {torch::randn({5, 4, 8}).to(device)};
  return {torch::randint(10, {5, 4}).to(device), torch::randn({5, 4}).to(device)};
}

torch::Tensor evaluate(const std::string& model, bool on_gpu) {
  const torch::Device device = on_gpu ? drover::torch_device() : torch::kCPU;
  drover::exported_module net(file(model), {.trust_eval = true});
  net.to(device);
  net.eval();
  const torch::Tensor output = net.forward_all(inputs_for(model, device))[0];
  TORCH_CHECK(output.is_cuda() == on_gpu);
  return output.detach();
}

drover::tensor_dict train(const std::string& model, bool graph) {
  drover::exported_module net(file(model));
  net.to(drover::torch_device());
  drover::optim::Adam adam(net.parameters(), 0.01);
  drover::training_step step{
      adam, [&](auto x) { return net(x).square().mean(); }, {.graph = graph}};
  const torch::Tensor x = inputs_for(model, drover::torch_device())[0];
  for (int i = 0; i != 6; ++i) step(x);
  if (graph && step.describe() != "It is replayed as a CUDA graph.")
    throw std::runtime_error(step.describe());
  return drover::state_dict(net);
}

}  // namespace exported
}  // namespace

TEST_CASE("an exported model moves to the GPU, with its constants and the tensors that it makes") {
  drover::process_pool pool{on_first_card()};
  for (const std::string model : {"cnn", "lstm", "transformer", "two_inputs"}) {
    CAPTURE(model);
    CHECK(torch::allclose(pool.submit<exported::evaluate>(model, true).get(),
                          pool.submit<exported::evaluate>(model, false).get(), 1e-2, 1e-2));
  }
}

TEST_CASE("an exported model's graphed step trains as its eager one does") {
  drover::process_pool pool{on_first_card()};
  for (const std::string model : {"cnn", "lstm"}) {
    const drover::tensor_dict graphed = pool.submit<exported::train>(model, true).get();
    for (const auto& [name, eager] : pool.submit<exported::train>(model, false).get()) {
      CAPTURE(model, name);
      // Only noise reaches a bias before a batch norm, and Adam magnifies it.
      if (name != "0.0.bias" && name != "0.1.running_mean")
        CHECK(torch::allclose(graphed.at(name), eager, 1e-3, 1e-3));
    }
  }
}
