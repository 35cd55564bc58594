#pragma once

#include <filesystem>

#include "support/scratch.hpp"

namespace support {

/// A scratch copy of a sweep's folder that is kept beside the test, in `stored/<name>`.
class stored_folder : public scratch {
 public:
  stored_folder(const std::filesystem::path& test_source, const std::filesystem::path& name) {
    std::filesystem::copy(test_source.parent_path() / "stored" / name, path(),
                          std::filesystem::copy_options::recursive);
  }
};

/// Keeps, as `./stored`, the part of a sweep's folder from which the rest can be made again.
inline void store(const scratch& sweep) {
  std::filesystem::create_directory("stored");
  for (const char* part : {"journal", "trials"}) {
    std::filesystem::copy(sweep / part, std::filesystem::path("stored") / part,
                          std::filesystem::copy_options::recursive);
  }
}

}  // namespace support
