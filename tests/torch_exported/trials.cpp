// Exported and TorchScript models in sweeps: exact resume, and weights that Python loads.

#include <csignal>
#include <cstddef>
#include <string>
#include <vector>

#include <catch2/catch_approx.hpp>
#include <torch/script.h>

#include <drover/nn.hpp>
#include <drover/sweep.hpp>

#include "files.hpp"

namespace exports {
namespace {

struct config {
  std::string model;
};

/// With `dies`, its first run is killed in the middle of an epoch.
template <class Net, class Forward>
void fit(drover::trial& trial, Net& net, const std::vector<torch::Tensor>& parameters,
         Forward forward, bool dies) {
  drover::optim::Adam adam(parameters, 0.01);
  drover::training_step step{adam, [&] { return (forward() - 1).square().mean(); }};
  drover::checkpoint state{trial, net, step};
  const bool first_run = !state.resumed();
  for (const int epoch : trial.epochs(6)) {
    for (int batch = 0; batch != 3; ++batch) {
      if (dies && first_run && epoch == 3 && batch == 2) std::raise(SIGKILL);
      step();
    }
    const torch::NoGradGuard no_grad;
    net.eval();
    trial.report("loss", (forward() - 1).square().mean().template item<double>());
    net.train();
    state.save();
  }
}

void train(drover::trial& trial, const config& c, const std::string& dir, bool dies) {
  const std::vector<torch::Tensor> inputs =
      inputs_of(c.model == "script" ? "cnn" : c.model, 0, dir);
  if (c.model == "script") {
    torch::jit::Module net = torch::jit::load(dir + "/script.pt");
    std::vector<torch::Tensor> parameters;
    for (const torch::Tensor& each : net.parameters()) parameters.push_back(each);
    return fit(trial, net, parameters, [&] { return net({inputs[0]}).toTensor(); }, dies);
  }
  drover::exported_module net(concat(dir, '/', c.model, ".pt2"), trusted);
  fit(trial, net, net.parameters(), [&] { return net.forward_all(inputs)[0]; }, dies);
}

auto run_sweep(const fs::path& dir, bool dies) {
  const std::vector<config> all{{"mlp"},        {"cnn"},       {"lstm"},  {"transformer"},
                                {"two_inputs"}, {"branching"}, {"script"}};
  drover::process_pool pool{{.workers = 2, .threads_per_worker = 1, .devices = "cpu"}};
  auto results = drover::sweep<train>(
      pool, all, {.dir = dir, .minimize = "loss", .task = {.retries = 1}, .quiet = true},
      folder().string(), dies);
  INFO(results.summary());
  for (const auto& each : results) REQUIRE(each.status == drover::trial_status::completed);
  return results;
}

const auto& unbroken() {
  static const support::scratch dir;
  static const auto results = run_sweep(dir.path(), false);
  return results;
}

}  // namespace

TEST_CASE("a killed trial resumes bit for bit") {
  const support::scratch dir;
  const auto killed = run_sweep(dir.path(), true);
  for (std::size_t rank = 0; rank != killed.size(); ++rank) {
    CAPTURE(killed[rank].config.model);
    CHECK(killed[rank].attempts == 2);
    CHECK(killed[rank].metrics == unbroken()[rank].metrics);
    require_close(drover::read_state_dict(killed[rank].best_model),
                  drover::read_state_dict(unbroken()[rank].best_model), 0);
  }
}

TEST_CASE("Python loads the best weights into the model's class, and computes the same") {
  const support::scratch dir;
  for (const auto& each : unbroken()) {
    const std::string& model = each.config.model;
    const drover::tensor_dict best = drover::read_state_dict(each.best_model);
    const std::vector<torch::Tensor> inputs = inputs_of(model == "script" ? "cnn" : model);
    drover::tensor_dict outputs;
    for (const torch::Tensor& input : inputs)
      outputs.emplace(std::to_string(outputs.size()), input);
    if (model == "script") {
      torch::jit::Module net = torch::jit::load(folder() / "script.pt");
      drover::load_state_dict(drover::detail::trials::script_model(net)(), best);
      net.eval();
      outputs["output"] = net({inputs[0]}).toTensor();
      CHECK(best.at("seen").item<int>() >= 4);
    } else {
      drover::exported_module net(file(model), trusted);
      drover::load_state_dict(net, best);
      net.eval();
      outputs["output"] = net.forward_all(inputs)[0];
      CHECK((outputs["output"] - 1).square().mean().item<double>() == Catch::Approx(*each.score));
    }
    fs::copy_file(each.best_model, dir / (model + ".best"));
    drover::save_state_dict(dir / (model + ".outputs"), outputs);
  }
  run_script("load", dir.path());
  for (const auto& each : unbroken()) CHECK(fs::exists(dir / (each.config.model + ".loaded")));
}

}  // namespace exports

int main(int argc, char** argv) {
  drover::init(argc, argv);
  return Catch::Session().run(argc, argv);
}
