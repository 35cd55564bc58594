#pragma once

#include <dlfcn.h>
#include <link.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <drover/os/error.hpp>
#include <drover/pool/detail/wire/function_id.hpp>

namespace drover::detail {

std::vector<loaded_module> loaded_modules() {
  std::vector<loaded_module> modules;
  ::dl_iterate_phdr(
      [](dl_phdr_info* info, std::size_t /*size*/, void* list) {
        static_cast<std::vector<loaded_module>*>(list)->push_back(
            {.path = info->dlpi_name,
             .base = info->dlpi_addr,
             .headers = {info->dlpi_phdr, info->dlpi_phnum}});
        return 0;
      },
      &modules);
  return modules;
}

std::uint64_t build_of(const loaded_module& module) {
  std::string bytes(reinterpret_cast<const char*>(module.headers.data()),
                    module.headers.size_bytes());
  for (const auto& header : module.headers) {
    if (header.p_type != PT_NOTE) continue;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives addresses as numbers
    bytes.append(reinterpret_cast<const char*>(module.base + header.p_vaddr), header.p_memsz);
  }
  return std::hash<std::string>{}(bytes);
}

function_id identify(std::uintptr_t address) {
  for (const loaded_module& module : loaded_modules()) {
    const std::uintptr_t offset = address - module.base;
    for (const auto& header : module.headers) {
      if (header.p_type == PT_LOAD && offset - header.p_vaddr < header.p_memsz) {
        return {.module = module.path, .build = build_of(module), .offset = offset};
      }
    }
  }
  fail("a task must be compiled into the program or one of its shared libraries");
}

std::uintptr_t locate(const function_id& function) {
  std::uintptr_t base = 0;
  if (!function.module.empty()) {
    void* const library = ::dlopen(function.module.c_str(), RTLD_LAZY);
    link_map* entry = nullptr;
    if (library == nullptr || ::dlinfo(library, RTLD_DI_LINKMAP, static_cast<void*>(&entry)) != 0) {
      fail("cannot load the task's library: ", ::dlerror());  // NOLINT(concurrency-mt-unsafe)
    }
    base = entry->l_addr;
  }
  for (const loaded_module& module : loaded_modules()) {
    if (function.module.empty() || module.base == base) {
      if (build_of(module) == function.build) return module.base + function.offset;
      break;
    }
  }
  fail(function.module.empty() ? "the program" : function.module,
       " was replaced on disk while it ran; start the program again");
}

}  // namespace drover::detail
