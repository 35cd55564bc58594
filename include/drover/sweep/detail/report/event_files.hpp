#pragma once

// The event files of one trial. A running TensorBoard follows a file as it grows, and never reads
// any part twice. Failures throw `file_error`.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iomanip>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <boost/crc.hpp>

#include <drover/io/detail/file_index.hpp>
#include <drover/io/file_error.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/store/fields.hpp>
#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/store/step_curves.hpp>

namespace drover::detail::trials {

// TensorBoard's events: protocol buffers in TFRecord frames. The numbers are those of the fields in
// its event.proto, summary.proto and the plugin_data.proto of its hparams plugin.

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

inline constexpr std::string_view event_file_prefix = "events.out.tfevents.";

/// Makes `bytes` all that the file has from `start` on.
inline void write_from(const std::filesystem::path& path, std::size_t start,
                       const std::string& bytes) {
  make_folder(path.parent_path());
  const unique_fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  if (!file || ::lseek(file.get(), static_cast<off_t>(start), SEEK_SET) < 0 ||
      !write_all(file.get(), bytes) ||
      ::ftruncate(file.get(), static_cast<off_t>(start + bytes.size())) != 0) {
    fail_file("write", path, errno);
  }
}

/// The metrics by epoch, in one file that is written over from the first epoch that is not over.
class epoch_events {
 public:
  /// The points so far stand in this attempt too.
  void continue_in(std::size_t attempt) noexcept { attempt_ = attempt; }

  /// `head()` gives the events with which the file starts.
  template <class Head>
  void write(const std::filesystem::path& folder, std::size_t attempt,
             const std::vector<point>& points, Head head) {
    if (attempt != attempt_ || points.size() < settled_points_) *this = {};
    attempt_ = attempt;
    const std::size_t start = settled_bytes_;
    std::string bytes = start == 0 ? head() : "";
    for (std::size_t i = settled_points_; i != points.size(); ++i) {
      const point& each = points[i];
      bytes += scalar_event(each.metric, each.epoch, each.value, each.time);
      if (each.epoch == points.back().epoch) continue;
      settled_points_ = i + 1;
      settled_bytes_ = start + bytes.size();
    }
    write_from(folder / concat(event_file_prefix, "0.drover"), start, bytes);
  }

 private:
  std::size_t attempt_ = 0;
  std::size_t settled_points_ = 0;
  std::size_t settled_bytes_ = 0;
};

/// The metrics by step. New samples are appended. Once the file has twice as many as the trial
/// keeps, or in another attempt, a file with only those that are kept takes its place.
class step_events {
 public:
  void write(const std::filesystem::path& folder, std::size_t attempt,
             const std::vector<step_curve>& curves) {
    if (curves.empty()) return;
    const auto outdated = [&](const step_curve& curve) {
      const written_part& done = written_[curve.metric];
      return done.samples > 2 * step_curve::most_samples || done.step > curve.samples.back().step;
    };
    std::string bytes;
    if (attempt != attempt_ || size_ == 0 || std::ranges::any_of(curves, outdated)) {
      *this = {};
      attempt_ = attempt;
      path_ = replace_files(folder);
      const double time = curves.front().samples.front().time;
      bytes = version_event(time) + restart_event(time);
    }
    for (const step_curve& curve : curves) {
      written_part& done = written_[curve.metric];
      for (const step_sample& each : curve.samples) {
        if (each.step <= done.step) continue;
        bytes += scalar_event(curve.metric, each.step, each.value, each.time);
        done = {.step = each.step, .samples = done.samples + 1};
      }
    }
    if (!bytes.empty()) write_from(path_, size_, bytes);
    size_ += bytes.size();
  }

 private:
  struct written_part {
    std::int64_t step = -1;
    std::size_t samples = 0;
  };

  /// Returns the path of the next file. The last is only emptied, since a reader may be at it.
  static std::filesystem::path replace_files(const std::filesystem::path& folder) {
    std::map<std::uint64_t, std::filesystem::path> old;
    std::error_code ignored;
    for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
      const std::string name = entry.path().filename();
      if (!name.starts_with(event_file_prefix) || !name.ends_with(".drover")) continue;
      old[leading_number(name.substr(event_file_prefix.size())).value_or(0)] = entry.path();
    }
    const std::uint64_t last = old.empty() ? 0 : old.rbegin()->first;
    for (const auto& [number, path] : old) {
      if (number == last) {
        write_from(path, 0, "");
      } else {
        std::filesystem::remove(path, ignored);
      }
    }
    return folder / concat(event_file_prefix, std::setfill('0'), std::setw(8), last + 1, ".drover");
  }

  std::size_t attempt_ = 0;
  std::filesystem::path path_;
  std::size_t size_ = 0;
  std::map<std::string, written_part> written_;
};

}  // namespace drover::detail::trials
