#pragma once

#include <filesystem>
#include <string>
#include <type_traits>

#include <drover/os/linkage.hpp>
#include <drover/sweep/detail/store/result_list.hpp>
#include <drover/sweep/detail/store/value_names.hpp>
#include <drover/sweep/results.hpp>

namespace drover {
namespace detail::trials {

/// An empty `value_type` suits any sweep.
DROVER_RUNTIME sweep_account read_folder(const std::filesystem::path& dir,
                                         const std::string& config_type,
                                         const std::string& value_type, const sweep_names& names,
                                         const result_sink& collect);

}  // namespace detail::trials

/// The results so far of the sweep in `dir`, which may have finished, been killed or be running. It
/// needs no pool, data or training function, and writes nothing. Trials that have not started are
/// left out, and make `finished()` false. Name a `Value` to get what the trials returned.
///
/// Throws `error` if the folder holds no sweep or one of other types, and `file_error` if it cannot
/// be read.
template <class Config, class Value = void>
[[nodiscard]] sweep_results<Config, Value> read_sweep(const std::filesystem::path& dir) {
  using namespace detail::trials;
  return result_list<Config, Value>::from([&](const result_sink& collect) {
    return read_folder(dir, type_text<Config>(), std::is_void_v<Value> ? "" : type_text<Value>(),
                       names_of_sweep<Config, Value>(), collect);
  });
}

}  // namespace drover

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/impl/read_sweep.ipp>
#endif
