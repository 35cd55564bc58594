#pragma once

#include <drover/pool/detail/wire/signature.hpp>

/// A call of a function that is private to a shared library.
__attribute__((visibility("default"))) drover::detail::call library_version_call();
