// Each model of zoo.py computes what it does in Python, in both modes, or is refused.

#include <map>
#include <set>
#include <string>

#include <catch2/catch_approx.hpp>

#include <drover/os/descriptor.hpp>

#include "files.hpp"

namespace exports {
namespace {

std::set<std::string> models_with(const char* extension) {
  std::set<std::string> names;
  for (const auto& entry : fs::directory_iterator(zoo())) {
    const std::string name = entry.path().filename();
    if (name.substr(name.find('.')) == extension) names.insert(name.substr(0, name.find('.')));
  }
  return names;
}

/// Why the file cannot be opened and put in evaluation mode; empty if it can.
std::string doubt_about(const fs::path& path, const drover::exported_options& options = {}) try {
  drover::exported_module(path, options).eval();
  return {};
} catch (const drover::error& e) {
  return e.what();
}

fs::path plain(const std::string& model) { return zoo() / (model + ".plain.pt2"); }

}  // namespace

TEST_CASE("the exporter's files match Python, and it writes none for a trap") {
  CHECK(models_with(".facts").size() == 53);
  CHECK(models_with(".refused").size() == 15);
  for (const std::string& model : models_with(".facts")) {
    CAPTURE(model);
    const fs::path path = zoo() / (model + ".pt2");
    REQUIRE(fs::exists(path) != fs::exists(zoo() / (model + ".refused")));
    if (!fs::exists(path)) continue;
    if (model == "vmap") {
      CHECK_THAT(doubt_about(path), ContainsSubstring("torch.vmap"));
      continue;
    }
    drover::exported_module net(path);
    if (model == "single_sample") {
      CHECK_THROWS_WITH(require_agreement(net, model, zoo()), ContainsSubstring("!= 1"));
    } else {
      require_agreement(net, model, zoo());
    }
  }
}

TEST_CASE("a plain export matches Python or is refused") {
  std::set<std::string> accepted;
  for (const std::string& model : models_with(".plain.pt2")) {
    if (!doubt_about(plain(model)).empty()) continue;
    drover::exported_module net(plain(model));
    require_agreement(net, model, zoo());
    accepted.insert(model);
  }
  CHECK(accepted == std::set<std::string>{"batch_norm", "cnn", "conv1d", "mlp", "orthogonal",
                                          "sparse_bag", "transformer", "weight_norm"});
}

TEST_CASE("a trap that a plain export shows is refused, even if its eval() is trusted") {
  const std::map<std::string, const char*> traps{
      {"listed", "fixed copy of the parameter gain"},
      {"listed_too", "fixed copy of the parameter gain"},
      {"reversal", "autograd.Function"},
      {"reversed_input", "autograd.Function"},
      {"straight_through", "autograd.Function"},
      {"module_hook", "backward hook"},
      {"reentrant", "reentrant checkpoint"},
      {"frozen_by_no_grad", "no gradient can reach the parameter first.weight"}};
  for (const auto& [model, cause] : traps) {
    CAPTURE(model);
    CHECK_THAT(doubt_about(plain(model), trusted),
               ContainsSubstring(cause) && ContainsSubstring("from drover_export import export"));
    CHECK(doubt_about(plain(model), {.trust_eval = true, .trust_gradients = true}).empty());
  }
  for (const char* model : {"siren", "derived", "no_grad", "detached", "checkpoint", "shift"}) {
    CAPTURE(model);
    drover::exported_module net(plain(model), trusted);
    require_agreement(net, model, zoo());
  }
}

TEST_CASE("eval() is refused where it would be a guess, and such a file still trains") {
  drover::exported_module net(plain("sigmoid_in_eval"));
  CHECK_THROWS_WITH(net.eval(), ContainsSubstring("would be a guess") &&
                                    ContainsSubstring("from drover_export import export"));
  CHECK(net(torch::ones({2, 4})).requires_grad());

  const auto partly_evaluated = [](const char* model) {
    drover::exported_module checked(zoo() / concat(model, ".pt2"));
    checked.eval();
    checked.named_children()["head"]->train();
    return checked(torch::ones({64, 4}));
  };
  CHECK_THROWS_WITH(partly_evaluated("sigmoid_in_eval"), ContainsSubstring("may read its mode"));
  CHECK(partly_evaluated("mode_blind").std().item<double>() > 0.01);  // its dropout stays on
}

TEST_CASE("each draw has first weights that the model's own code drew") {
  for (int draw = 0; draw != 4; ++draw) {
    const drover::exported_module net(zoo() / "draws.pt2", {.draw = draw});
    CHECK(net.draws() == 3);
    CHECK(net.named_parameters()["layers.0.weight"].sum().item<double>() ==
          Catch::Approx(std::stod(drover::detail::read_text(zoo() / concat("draws.", draw % 3)))));
  }
}

}  // namespace exports
