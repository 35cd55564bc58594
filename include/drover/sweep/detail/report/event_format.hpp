#pragma once

#include <bit>
#include <cstdint>
#include <string>

#include <boost/crc.hpp>

#include <drover/io/detail/file_index.hpp>
#include <drover/sweep/detail/report/fields.hpp>

// TensorBoard's events: protocol buffers in TFRecord frames. The numbers are those of the fields in
// its event.proto, summary.proto and the plugin_data.proto of its hparams plugin.
namespace drover::detail::trials {

inline std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>((value & 0x7fU) | 0x80U);
  return bytes + static_cast<char>(value);
}

inline std::string integer_field(std::uint64_t number, std::uint64_t value) {
  return varint(number * 8) + varint(value);
}

inline std::string double_field(std::uint64_t number, double value) {
  return varint((number * 8) + 1) + little_endian_bytes(std::bit_cast<std::uint64_t>(value), 8);
}

inline std::string bytes_field(std::uint64_t number, const std::string& bytes) {
  return varint((number * 8) + 2) + varint(bytes.size()) + bytes;
}

inline std::string float_field(std::uint64_t number, float value) {
  return varint((number * 8) + 5) + little_endian_bytes(std::bit_cast<std::uint32_t>(value), 4);
}

inline std::string event_frame(double time, const std::string& fields) {
  const auto checked = [](const std::string& bytes) {
    boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> castagnoli;
    castagnoli.process_bytes(bytes.data(), bytes.size());
    const std::uint32_t masked = std::rotr<std::uint32_t>(castagnoli.checksum(), 15) + 0xa282ead8U;
    return bytes + little_endian_bytes(masked, 4);
  };
  const std::string event = double_field(1, time) + fields;
  return checked(little_endian_bytes(event.size(), 8)) + checked(event);
}

/// The first event of a file.
inline std::string version_event(double time) {
  return event_frame(time, bytes_field(3, "brain.Event:2"));
}

/// Has a reader forget the scalars that it has from earlier files of the run.
inline std::string restart_event(double time) {
  return event_frame(time, bytes_field(7, integer_field(1, 1)));
}

inline std::string scalar_event(const std::string& tag, std::int64_t step, double value,
                                double time) {
  const std::string scalar =
      bytes_field(1, as_utf8(tag)) + float_field(2, static_cast<float>(value));
  return event_frame(time, integer_field(2, static_cast<std::uint64_t>(step)) +
                               bytes_field(5, bytes_field(1, scalar)));
}

/// A `google.protobuf.Value`. An integer that a double might round is text.
inline std::string hyperparameter_value(const json& leaf) {
  if (leaf.is_boolean()) return integer_field(4, leaf.get<bool>() ? 1 : 0);
  if (is_exact_number(leaf)) return double_field(2, leaf.get<double>());
  return bytes_field(3, leaf_text(leaf));
}

/// TensorBoard shows the runs of one `group` as one row, with their mean.
inline std::string hyperparameters_event(const flat_fields& fields, const std::string& group,
                                         double time) {
  std::string session;
  for (const auto& [name, leaf] : fields) {
    if (leaf.is_null()) continue;
    session += bytes_field(1, bytes_field(1, name) + bytes_field(2, hyperparameter_value(leaf)));
  }
  session += bytes_field(4, group) + double_field(5, time);
  const std::string plugin = bytes_field(1, "hparams") + bytes_field(2, bytes_field(3, session));
  const std::string zero_tensor = integer_field(1, 1) + bytes_field(2, "") + float_field(5, 0);
  const std::string summary = bytes_field(1, "_hparams_/session_start_info") +
                              bytes_field(8, zero_tensor) + bytes_field(9, bytes_field(1, plugin));
  return event_frame(time, bytes_field(5, bytes_field(1, summary)));
}

}  // namespace drover::detail::trials
