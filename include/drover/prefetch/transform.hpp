#pragma once

#include <concepts>

#include <drover/generator.hpp>
#include <drover/prefetch/field.hpp>

namespace drover {

/// Changes a whole batch in place: `void operator()(field_refs batch, generator&) const`, which
/// several threads call at once. It may replace a view with another, a slice of it say, that has
/// the same number of samples.
///
/// One that needs more room than a field has, or can check its settings early, also has
/// `void describe(std::span<field>) const`. That edits the fields into what the transform makes of
/// them, once, when the queue is made.
template <class Transform>
concept batch_transform =
    std::move_constructible<Transform> && std::invocable<const Transform&, field_refs, generator&>;

}  // namespace drover
