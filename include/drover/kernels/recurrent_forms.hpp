#pragma once

#include <vector>

#include <drover/kernels/recurrent_job.hpp>
#include <drover/os/linkage.hpp>

namespace drover::detail::kernels {

/// The forms of the recurrent kernel that this processor runs, the widest first.
DROVER_RUNTIME std::vector<const recurrent_form*> supported_forms();

/// The widest. Null if Clang compiled it unoptimised: unlike GCC, it cannot optimise a part of a
/// source.
DROVER_RUNTIME const recurrent_form* fastest_form();

}  // namespace drover::detail::kernels

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/kernels/impl/recurrent_forms.ipp>
#endif
