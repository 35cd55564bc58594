#pragma once

// The files that export.py writes, once for the whole suite.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <torch/torch.h>

#include <drover/exported.hpp>
#include <drover/torch.hpp>

#include "support/catch_after_torch.hpp"
#include "support/python.hpp"
#include "support/scratch.hpp"

namespace exports {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;
using drover::detail::concat;

inline void run_script(const std::string& command, const fs::path& folder) {
  support::run_python({"-B", SUITE_FOLDER "/export.py", command, folder});
}

inline const fs::path& folder() {
  static const support::scratch dir;
  static const fs::path& written = (run_script("all", dir.path()), dir.path());
  return written;
}

/// Those of zoo.py. It is too slow to run again for each test if it fails.
inline const fs::path& zoo() {
  static const support::scratch dir;
  static bool tried = false;
  if (!std::exchange(tried, true)) support::run_python({"-B", SUITE_FOLDER "/zoo.py", dir.path()});
  if (!fs::exists(dir / "draws.2")) SKIP("zoo.py has not written its files");
  return dir.path();
}

/// The models of export.py that have a forward of their own pass their modes to their layers.
inline constexpr drover::exported_options trusted{.trust_eval = true};

inline fs::path file(const std::string& name) { return folder() / (name + ".pt2"); }

/// What Python recorded for a model under a prefix, such as "0/output/".
inline drover::tensor_dict facts(const std::string& model, const std::string& prefix,
                                 const fs::path& dir = folder()) {
  drover::tensor_dict found;
  for (const auto& [name, tensor] : drover::read_state_dict(dir / (model + ".facts"))) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = tensor;
  }
  return found;
}

inline std::vector<torch::Tensor> inputs_of(const std::string& model, int call = 0,
                                            const fs::path& dir = folder()) {
  std::vector<torch::Tensor> inputs;
  for (const auto& each : facts(model, concat(call, "/input/"), dir)) inputs.push_back(each.second);
  return inputs;
}

/// The same names, dtypes and shapes, and elements within `tolerance`, absolute or relative.
inline void require_close(const drover::tensor_dict& got, const drover::tensor_dict& wanted,
                          double tolerance = 1e-4) {
  for (const auto& [name, tensor] : wanted) {
    CAPTURE(name);
    REQUIRE(got.contains(name));
    REQUIRE(got.at(name).sizes().vec() == tensor.sizes().vec());
    REQUIRE(torch::allclose(got.at(name), tensor, tolerance, tolerance));
  }
  REQUIRE(got.size() == wanted.size());
}

/// Makes the calls that Python recorded in `dir`. With the same seeds, dropout draws the same
/// masks.
inline void require_agreement(drover::exported_module& net, const std::string& model,
                              const fs::path& dir = folder()) {
  for (int call = 0; call != 4; ++call) {
    CAPTURE(model, call);
    const auto recorded = [&](const char* kind) {
      return facts(model, concat(call, '/', kind, '/'), dir);
    };
    net.train(call < 2);
    net.zero_grad();
    torch::manual_seed(static_cast<std::uint64_t>(call));
    drover::tensor_dict outputs;
    torch::Tensor loss = torch::zeros({});
    for (const torch::Tensor& output : net.forward_all(inputs_of(model, call, dir))) {
      outputs.emplace(std::to_string(outputs.size()), output);
      loss = loss + (output.flatten() * torch::arange(output.numel()).cos()).sum();
    }
    loss.backward();
    drover::tensor_dict gradients;
    for (const auto& each : net.named_parameters()) {
      if (each->grad().defined()) gradients[each.key()] = each->grad().to_dense();
    }
    require_close(outputs, recorded("output"));
    require_close(gradients, recorded("gradient"));
    require_close(drover::state_dict(net), recorded("state"));
  }
}

}  // namespace exports
