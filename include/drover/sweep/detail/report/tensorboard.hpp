#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <boost/crc.hpp>

#include <drover/io/detail/file_index.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/sweep/detail/run/sweep_observer.hpp>
#include <drover/sweep/detail/store/history.hpp>

// TensorBoard's event files: protocol buffers in TFRecord frames. Scalars need only five fields.
namespace drover::detail::trials {

inline std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>((value & 0x7fU) | 0x80U);
  return bytes + static_cast<char>(value);
}

inline std::string bytes_field(std::uint64_t number, const std::string& bytes) {
  return varint((number * 8) + 2) + varint(bytes.size()) + bytes;
}

inline std::string event_frame(double time, const std::string& fields) {
  const auto checked = [](const std::string& bytes) {
    boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> castagnoli;
    castagnoli.process_bytes(bytes.data(), bytes.size());
    const std::uint32_t masked = std::rotr<std::uint32_t>(castagnoli.checksum(), 15) + 0xa282ead8U;
    return bytes + little_endian_bytes(masked, 4);
  };
  const std::string event =
      '\x09' + little_endian_bytes(std::bit_cast<std::uint64_t>(time), 8) + fields;
  return checked(little_endian_bytes(event.size(), 8)) + checked(event);
}

inline std::string scalar_event(const point& each) {
  const auto scalar = std::bit_cast<std::uint32_t>(static_cast<float>(each.value));
  const std::string value =
      bytes_field(1, as_utf8(each.metric)) + '\x15' + little_endian_bytes(scalar, 4);
  return event_frame(each.time, '\x10' + varint(static_cast<std::uint64_t>(each.epoch)) +
                                    bytes_field(5, bytes_field(1, value)));
}

/// Keeps an event file for each trial, at most two seconds behind. Failures throw `file_error`.
class tensorboard_writer final : public sweep_observer {
 public:
  tensorboard_writer(const history& known, const std::filesystem::path& dir)
      : known_(&known), folder_(std::filesystem::absolute(dir) / "tensorboard") {}

  void trial_progressed(const progress_record& news) override {
    if (!news.points.empty()) stale_.insert(news.trial);
  }

  void trial_ending(const end_record& end) override {
    if (stale_.erase(end.trial) > 0) write(end.trial);
    settled_.erase(end.trial);
  }

  [[nodiscard]] std::optional<seconds> period() const override { return seconds(2); }

  void tick(const launched_trials& /*launched*/) override {
    for (const std::size_t trial : std::exchange(stale_, {})) write(trial);
  }

 private:
  /// The start of a file that will not change, since its points are from epochs that are over.
  struct settled_part {
    std::size_t attempt = 0;
    std::size_t points = 0;
    std::size_t bytes = 0;
  };

  /// Over the rest of the old file, in place: a running TensorBoard follows it as it grows.
  void write(std::size_t number) {
    const trial_history& trial = (*known_)[number];
    settled_part& done = settled_[number];
    if (done.attempt != trial.furthest) done = {.attempt = trial.furthest};
    const std::size_t start = done.bytes;
    std::string bytes;
    if (start == 0 && !trial.points.empty()) {
      bytes = event_frame(trial.points.front().time, bytes_field(3, "brain.Event:2"));
    }
    for (std::size_t i = done.points; i != trial.points.size(); ++i) {
      bytes += scalar_event(trial.points[i]);
      if (trial.points[i].epoch == trial.points.back().epoch) continue;
      done.points = i + 1;
      done.bytes = start + bytes.size();
    }
    const std::filesystem::path path =
        folder_ / std::to_string(number) / "events.out.tfevents.0.drover";
    make_folder(path.parent_path());
    const unique_fd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
    if (!file || ::lseek(file.get(), static_cast<off_t>(start), SEEK_SET) < 0 ||
        !write_all(file.get(), bytes) ||
        ::ftruncate(file.get(), static_cast<off_t>(start + bytes.size())) != 0) {
      fail_file("write", path, errno);
    }
  }

  const history* known_;
  std::filesystem::path folder_;
  std::set<std::size_t> stale_;
  std::map<std::size_t, settled_part> settled_;
};

}  // namespace drover::detail::trials
