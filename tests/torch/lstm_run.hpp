#pragma once

#include <sys/wait.h>

#include <cstddef>
#include <cstdlib>
#include <limits>
#include <string>
#include <vector>

#include <drover/os/descriptor.hpp>
#include <drover/os/text.hpp>

#include "support/scratch.hpp"

namespace lstm_test {

using drover::detail::concat;
using drover::detail::split;

/// The main example, run to its end in a folder.
struct run {
  run(const support::scratch& dir, const std::string& arguments) {
    const std::string command =
        concat("cd '", dir.path().native(), "'; exec >output 2>&1; '" LSTM_PROGRAM "' ", arguments);
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor)
    exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    output = drover::detail::read_text(dir / "output");
  }

  /// A column of the table: 5 is the loss, and 6 the RMSE or accuracy.
  [[nodiscard]] std::vector<double> column(std::size_t index) const {
    std::vector<double> values;
    for (const auto line : split(output, "\n")) {
      const auto words = split(line, " ");
      if (words.size() == 8 && words[0] == std::to_string(values.size() + 1)) {
        values.push_back(std::stod(std::string(words[index])));
      }
    }
    return values;
  }

  /// The RMSE or accuracy in a baseline's line.
  [[nodiscard]] double baseline(const std::string& name) const {
    for (const auto line : split(output, "\n")) {
      if (line.starts_with(name)) return std::stod(std::string(split(line, " ").back()));
    }
    return std::numeric_limits<double>::quiet_NaN();
  }

  int exit_code = 0;
  std::string output;
};

}  // namespace lstm_test
