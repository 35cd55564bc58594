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

  /// A column of the table: 1 is the loss, and 2 the RMSE or accuracy. From 5 on, they are
  /// settings.
  [[nodiscard]] std::vector<double> column(std::size_t index) const {
    std::vector<double> values;
    for (const auto line : split(output, "\n")) {
      const auto words = split(line, " ");
      if (words.size() >= 8 && words[0] == std::to_string(values.size() + 1) &&
          words[5].find('=') != std::string::npos) {
        values.push_back(std::stod(std::string(words[index].substr(words[index].find('=') + 1))));
      }
    }
    return values;
  }

  /// The RMSE or accuracy in the line of a baseline or of the ensemble.
  [[nodiscard]] double metric_of(const std::string& name) const {
    for (const auto line : split(output, "\n")) {
      if (line.find("  " + name) != std::string::npos)
        return std::stod(std::string(split(line, " ")[1]));
    }
    return std::numeric_limits<double>::quiet_NaN();
  }

  int exit_code = 0;
  std::string output;
};

}  // namespace lstm_test
