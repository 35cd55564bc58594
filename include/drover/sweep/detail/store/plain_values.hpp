#pragma once

// Numbers, text and tensors as JSON, exactly. encode.hpp builds every other value from them.

#include <cstddef>
#include <cstdint>
#include <string>

#include <drover/arena/tensor_ref.hpp>
#include <drover/os/linkage.hpp>
#include <drover/sweep/detail/store/digest.hpp>
#include <drover/sweep/detail/store/json.hpp>

namespace drover::detail::trials {

/// A fingerprint only tells values apart, so it has a hash in place of a tensor's elements.
enum class purpose : bool { record, fingerprint };

DROVER_RUNTIME json encode_number(bool value);
DROVER_RUNTIME json encode_number(std::int64_t value);
DROVER_RUNTIME json encode_number(std::uint64_t value);

DROVER_RUNTIME json encode_number(double value);

/// 0.1, not 0.10000000149011612.
DROVER_RUNTIME json encode_number(float value);

DROVER_RUNTIME bool decode_bool(const json& stored);

DROVER_RUNTIME double decode_real(const json& stored);

/// The low 64 bits of a whole number, which must fit in an integer of this width.
DROVER_RUNTIME std::uint64_t decode_integer(const json& stored, std::size_t bits, bool is_signed);

DROVER_RUNTIME json encode_text(const std::string& text, std::size_t room);

DROVER_RUNTIME std::string decode_text(const json& stored);

DROVER_RUNTIME json encode_tensor(const tensor_ref& tensor, purpose why);

DROVER_RUNTIME shared_tensor decode_tensor(const json& stored);

/// Puts the items of a hashed container in an order that depends on them alone.
DROVER_RUNTIME void sort_items(json& items);

}  // namespace drover::detail::trials

#ifndef DROVER_SEPARATE_COMPILATION
#include <drover/sweep/detail/store/impl/plain_values.ipp>
#endif
