#pragma once

// The files that export.py writes, once for the whole suite.

#include <cstddef>
#include <filesystem>
#include <string>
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

}  // namespace exports
