#pragma once

#include <vector>

#include <drover/kernels/noise.hpp>
#include <drover/kernels/program_job.hpp>
#include <drover/kernels/recurrent_job.hpp>
#include <drover/kernels/update_job.hpp>
#include <drover/os/linkage.hpp>

namespace drover::detail::kernels {

/// The forms of the recurrent kernel that this processor runs, the widest vectors first, and then
/// those that are `widened`.
DROVER_RUNTIME std::vector<const recurrent_form*> supported_forms();

/// The first. Null if Clang compiled it unoptimised: unlike GCC, it cannot optimise a part of a
/// source.
DROVER_RUNTIME const recurrent_form* fastest_form();

/// The same two for an optimiser's step.
DROVER_RUNTIME std::vector<const update_form*> supported_update_forms();
DROVER_RUNTIME const update_form* fastest_update_form();

/// And for the words of a compiled step.
DROVER_RUNTIME std::vector<const program_form*> supported_program_forms();
DROVER_RUNTIME const program_form* fastest_program_form();

/// The one that steps are compiled for. Tests and benchmarks change it, to try each.
inline const program_form*& chosen_program_form() {
  static const program_form* form = fastest_program_form();
  return form;
}

/// The forms of the noise, the widest first.
DROVER_RUNTIME std::vector<const noise_form*> supported_noise_forms();

/// The recurrent form with the same instructions that is faster on a large batch, or else `form`
/// itself.
DROVER_RUNTIME const recurrent_form* widened(const recurrent_form* form) noexcept;

}  // namespace drover::detail::kernels

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/kernels/impl/forms.ipp>
#endif
