#pragma once

#include <concepts>
#include <cstddef>

#include <drover/prefetch/block_shuffled.hpp>
#include <drover/prefetch/cast.hpp>
#include <drover/prefetch/concatenated.hpp>
#include <drover/prefetch/gaussian_noise.hpp>
#include <drover/prefetch/keep_on_host.hpp>
#include <drover/prefetch/normalize.hpp>
#include <drover/prefetch/order.hpp>
#include <drover/prefetch/rows.hpp>
#include <drover/prefetch/sharded.hpp>
#include <drover/prefetch/side_by_side.hpp>
#include <drover/prefetch/subset.hpp>
#include <drover/prefetch/weighted.hpp>

namespace drover::detail {

/// Whether a part of a queue runs none of the user's code, which may wait for something or rely on
/// there being only one producer. Only then may the loop's thread make batches beside the
/// producers.
template <class Part>
inline constexpr bool own_part =
    std::same_as<Part, sequential> || std::same_as<Part, shuffled> ||
    std::same_as<Part, block_shuffled> || std::same_as<Part, weighted> ||
    std::same_as<Part, normalize> || std::same_as<Part, gaussian_noise> ||
    std::same_as<Part, keep_on_host>;
template <std::size_t Fields>
inline constexpr bool own_part<row_source<Fields>> = true;
template <class T>
inline constexpr bool own_part<cast<T>> = true;
template <class Source>
inline constexpr bool own_part<subset<Source>> = own_part<Source>;
template <class Source>
inline constexpr bool own_part<concatenated<Source>> = own_part<Source>;
template <class Source>
inline constexpr bool own_part<side_by_side<Source>> = own_part<Source>;
template <class Order>
inline constexpr bool own_part<sharded<Order>> = own_part<Order>;

}  // namespace drover::detail
