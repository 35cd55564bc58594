// An exported model computes what its class does in Python.

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include <drover/model/detail/recurrent/kernel_choice.hpp>
#include <drover/nn.hpp>

#include "files.hpp"

namespace exports {
namespace {

template <class Step>
bool uses_kernel(const Step& step) {
  return step && (step->name().find("kernel_node") != std::string::npos ||
                  std::ranges::any_of(step->next_edges(),
                                      [](const auto& edge) { return uses_kernel(edge.function); }));
}

}  // namespace

TEST_CASE("outputs, gradients and buffers match Python's in both modes, at any batch size") {
  const std::string model = GENERATE("mlp", "cnn", "lstm", "lstm_state", "gru", "projected",
                                     "transformer", "two_inputs", "branching", "norms");
  drover::exported_module net(file(model), trusted);
  require_agreement(net, model);
}

TEST_CASE("so do those of files from PyTorch 2.11") {
  const std::string model = GENERATE("cnn", "lstm", "transformer", "two_inputs", "branching");
  drover::exported_module net(concat(SUITE_FOLDER "/stored/", model, ".pt2"), trusted);
  require_agreement(net, model);
}

TEST_CASE("LSTM and GRU nodes run on the kernel where it suits, also under autocast") {
  const std::string model = GENERATE("lstm", "lstm_state", "gru", "projected");
  drover::exported_module net(file(model));
  const drover::autocast precision(GENERATE(torch::kFloat32, torch::kBFloat16));
  const bool has_kernel = drover::detail::recurrent::chosen_kernel().form != nullptr;
  CHECK(uses_kernel(net(inputs_of(model)[0]).grad_fn()) == (has_kernel && model != "projected"));
}

TEST_CASE("a tied weight is one parameter with two names") {
  drover::exported_module net(file("two_inputs"));
  CHECK(net.named_parameters().keys() == std::vector<std::string>{"gain", "words.weight",
                                                                  "decoder.bias", "unused.weight",
                                                                  "unused.bias"});
  const drover::tensor_dict before = drover::state_dict(net);
  torch::optim::SGD sgd(net.parameters(), 1);
  net.named_parameters()["words.weight"].mutable_grad() = torch::ones({10, 4});
  sgd.step();
  CHECK(torch::equal(drover::state_dict(net).at("decoder.weight"), before.at("words.weight") - 1));
}

TEST_CASE("a submodule that evaluates keeps its statistics, and the others still train") {
  drover::exported_module net(file("cnn"));
  const torch::Tensor x = inputs_of("cnn")[0];
  const drover::tensor_dict before = drover::state_dict(net);
  net.named_children()["0"]->eval();
  CHECK_FALSE(torch::equal(net(x), net(x)));
  require_close(drover::state_dict(net), before, 0);
  net.eval();
  CHECK(torch::equal(net(x), net(x)));
  net.named_children()["4"]->train();
  CHECK_FALSE(torch::equal(net(x), net(x)));

  drover::exported_module own_modes(file("branching"), trusted);
  own_modes.eval();
  own_modes.named_children()["first"]->train();
  CHECK_THROWS_WITH(own_modes(torch::ones({2, 4})),
                    ContainsSubstring("Keep the whole model in one mode"));
}

TEST_CASE("new weights are those that Python draws from the same seed") {
  const std::string model = GENERATE("mlp", "cnn", "lstm", "gru", "projected", "norms");
  drover::exported_module net(file(model));
  net(inputs_of(model)[0]);  // which moves the statistics
  for (const torch::Tensor& each : net.parameters()) each.detach().fill_(7);
  torch::manual_seed(2);
  net.reset_parameters();
  require_close(drover::state_dict(net), facts(model, "new/"), 1e-6);
}

TEST_CASE("attention and embeddings get new weights of the usual kind, and nothing is guessed") {
  torch::manual_seed(3);
  drover::exported_module encoder(file("transformer"));
  encoder.reset_parameters();
  for (const auto& [name, usual] : facts("transformer", "new/")) {
    CAPTURE(name);
    const torch::Tensor drawn = drover::state_dict(encoder).at(name);
    CHECK(std::abs((drawn.abs().max() - usual.abs().max()).item<double>()) <=
          0.3 * usual.abs().max().item<double>());
  }
  drover::exported_module net(file("two_inputs"));
  const drover::tensor_dict before = drover::state_dict(net);
  CHECK_THROWS_WITH(net.reset_parameters(), ContainsSubstring("gain belongs to none of PyTorch's"));
  require_close(drover::state_dict(net), before, 0);
  net.reset_parameters("words");
  const drover::tensor_dict after = drover::state_dict(net);
  CHECK(after.at("words.weight")[0].eq(0).all().item<bool>());
  CHECK(after.at("words.weight").abs().max().item<double>() > 1);
  CHECK_FALSE(after.at("words.weight").equal(before.at("words.weight")));
}

TEST_CASE("only the submodule that is named gets new weights, and nothing frozen does") {
  drover::exported_module net(file("cnn"));
  net(inputs_of("cnn")[0]);
  const drover::tensor_dict before = drover::state_dict(net);
  if (GENERATE(false, true)) {
    net.reset_parameters("5");
  } else {
    for (const torch::Tensor& each : net.named_children()["0"]->parameters())
      each.set_requires_grad(false);
    net.reset_parameters();
  }
  for (const auto& [name, tensor] : drover::state_dict(net)) {
    CHECK(torch::equal(tensor, before.at(name)) == name.starts_with("0."));
  }
  CHECK_THROWS_WITH(net.reset_parameters("head"), ContainsSubstring("no submodule \"head\""));
}

TEST_CASE("new weights leave the statistics of a norm that never updates them") {
  drover::exported_module net(file("fixed_norm"));
  net.reset_parameters();
  CHECK(drover::state_dict(net).at("1.running_var").eq(9).all().item<bool>());
}

TEST_CASE("a model keeps the dtypes of its export") {
  drover::exported_module net(file("two_inputs"));
  CHECK(net.input_types() == std::vector{torch::kInt64, torch::kFloat32});
  CHECK_THROWS_WITH(net.to(torch::kFloat64), ContainsSubstring("convert it before the export"));
}

}  // namespace exports
