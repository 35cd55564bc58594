#pragma once

#include <dlfcn.h>
#include <link.h>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <drover/os/linkage.hpp>

namespace drover::detail {

/// Names a function in a way that holds in another process of the same program. A name would not
/// do, since two files can each have a static function called `train`.
struct function_id {
  std::string module;  ///< empty for the executable
  std::uint64_t build = 0;
  std::uint64_t offset = 0;

  friend bool operator==(const function_id&, const function_id&) = default;
};

struct loaded_module {
  std::string path;
  std::uintptr_t base = 0;
  std::span<const ElfW(Phdr)> headers;
};

DROVER_RUNTIME std::vector<loaded_module> loaded_modules();

/// Tells one build of a module from another, by its layout and its notes, where the build id is.
DROVER_RUNTIME std::uint64_t build_of(const loaded_module& module);

DROVER_RUNTIME function_id identify(std::uintptr_t address);

/// The address of a function in this process, whose library is loaded first if need be.
DROVER_RUNTIME std::uintptr_t locate(const function_id& function);

}  // namespace drover::detail

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/pool/detail/wire/impl/function_id.ipp>
#endif
