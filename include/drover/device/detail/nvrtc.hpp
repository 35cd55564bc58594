#pragma once

// Compiles CUDA source while the program runs. NVRTC comes with every build of LibTorch for CUDA.

#ifdef DROVER_WITH_CUDA

#include <dlfcn.h>

#include <array>
#include <climits>
#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <cuda.h>

#include <drover/device/detail/shared_library.hpp>
#include <drover/io/detail/atomic_file.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/error.hpp>
#include <drover/os/on_release.hpp>

namespace drover::detail {

class nvrtc {
 public:
  /// Throws `error` if it is not beside the CUDA runtime that the program has loaded.
  nvrtc()
      : folder_(find_folder()), library_((folder_ / concat("libnvrtc.so.", cuda_major)).c_str()) {
    if (!library_) fail("NVRTC is missing (", library_.failure(), ')');
    int major = 0;
    int minor = 0;
    call("nvrtcVersion", &major, &minor);
    version_ = concat(major, '.', minor);
    caches_ = std::pair(major, minor) >= std::pair(12, 9);
    // It would look for this on the loader's path, where a wheel's libraries are not.
    const shared_library builtins((folder_ / ("libnvrtc-builtins.so." + version_)).c_str());
  }

  /// The machine code for a card such as "sm_90". Throws `error`, with the compiler's words.
  [[nodiscard]] std::string compile(const std::string& source, const std::string& card,
                                    std::vector<const char*> options = {}) const {
    void* program = nullptr;
    call("nvrtcCreateProgram", &program, source.c_str(), "drover.cu", 0, nullptr, nullptr);
    const auto destroy = on_release([&] { call("nvrtcDestroyProgram", &program); });
    const auto text = [&](const std::string& getter) {
      std::size_t size = 0;
      call((getter + "Size").c_str(), program, &size);
      std::string all(size, '\0');
      call(getter.c_str(), program, all.data());
      return all;
    };
    const std::string target = "--gpu-architecture=" + card;
    options.insert(options.end(), {target.c_str(), "--std=c++17"});
    if (caches_) options.push_back("--no-cache");  // for which it would start the driver
    if (call("nvrtcCompileProgram", program, static_cast<int>(options.size()), options.data()) !=
        0) {
      fail("NVRTC ", version_, " cannot compile for ", card, ": ",
           text("nvrtcGetProgramLog").c_str());
    }
    return text("nvrtcGetCUBIN");
  }

  /// The same, by way of the user's cache folder.
  [[nodiscard]] std::string compile_once(const std::string& source, const std::string& card) const {
    // NOLINTBEGIN(concurrency-mt-unsafe): drover never sets them
    const char* const cache = std::getenv("XDG_CACHE_HOME");
    const char* const home = std::getenv("HOME");
    // NOLINTEND(concurrency-mt-unsafe)
    if (cache == nullptr && home == nullptr) return compile(source, card);
    const std::filesystem::path file =
        std::filesystem::path(cache != nullptr ? cache : concat(home, "/.cache")) / "drover" /
        concat(card, '-', version_, '-', std::hash<std::string>()(source), ".cubin");
    std::string code = read_text(file);
    if (!code.empty()) return code;
    code = compile(source, card);
    try {
      std::filesystem::create_directories(file.parent_path());
      write_atomically(file, code);
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it is only a cache
    }
    return code;
  }

 private:
  static constexpr int cuda_major = CUDA_VERSION / 1000;

  static std::filesystem::path find_folder() {
    std::array<char, PATH_MAX> origin{};
    void* const runtime =
        ::dlopen(concat("libcudart.so.", cuda_major).c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (runtime == nullptr || ::dlinfo(runtime, RTLD_DI_ORIGIN, origin.data()) != 0) return {};
    const std::filesystem::path own_wheel =
        concat(origin.data(), "/../../cuda_nvrtc/lib");  // before CUDA 13
    return exists(own_wheel) ? own_wheel : origin.data();
  }

  /// Returns 0 for success.
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {  // NOLINT(modernize-use-nodiscard)
    auto* const function = library_.find<int(Arguments...)>(name);
    return function != nullptr ? function(arguments...) : -1;
  }

  std::filesystem::path folder_;
  shared_library library_;
  std::string version_;
  bool caches_ = false;
};

}  // namespace drover::detail

#endif
