#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <boost/beast/zlib/inflate_stream.hpp>
#include <boost/crc.hpp>

#include <drover/io/detail/file_index.hpp>
#include <drover/io/detail/zip_directory.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::zip {

/// Unpacks one member that `read_directory` found, from first byte to last. Throws `error`.
class member_reader {
 public:
  /// Refuses a member that claims more bytes than it can hold.
  member_reader(archive file, const zip_member& member)
      : file_(std::move(file)), member_(member), next_(member.offset), left_(member.bytes) {
    constexpr std::size_t best_ratio = 1032;  // deflate needs two bits to repeat 258 bytes
    if (member.encrypted) fail("it is encrypted. Unzip it with its password");
    if (member.method != zip_member::stored && member.method != zip_member::deflated) {
      fail("it is compressed by ZIP's method ", member.method,
           ", and drover reads only deflate. Unzip it, or save it with numpy.savez_compressed");
    }
    const bool deflated = member.method == zip_member::deflated;
    if (deflated ? member.bytes / best_ratio > member.packed_bytes
                 : member.bytes != member.packed_bytes) {
      fail_damaged("it claims to hold ", exact_bytes(member.bytes), " in ",
                   exact_bytes(member.packed_bytes));
    }
    if (deflated) inflater_.emplace();
  }

  /// Fills `out`, which is no longer than what is left. The last byte is checked with the CRC.
  void read(std::span<std::byte> out) {
    while (!out.empty()) {
      const std::span piece = out.first(std::min(out.size(), largest_piece));
      if (inflater_) {
        inflate(piece);
      } else {
        file_.read(std::exchange(next_, next_ + piece.size()), piece);
      }
      crc_.process_bytes(piece.data(), piece.size());
      out = out.subspan(piece.size());
      left_ -= piece.size();
    }
    if (left_ == 0 && member_.crc && crc_.checksum() != *member_.crc) {
      fail_damaged("its CRC does not match");
    }
  }

 private:
  /// Small enough to be still in the cache when its CRC is taken.
  static constexpr std::size_t largest_piece = std::size_t{256} << 10U;
  /// Beast reads ahead. So it needs bytes after a stream's last, and may step back before those
  /// that it is given. A member has a header before it and the directory after it to serve.
  static constexpr std::size_t margin = 8;

  void inflate(std::span<std::byte> out) {
    namespace zlib = boost::beast::zlib;
    stream_.next_out = out.data();
    stream_.avail_out = out.size();
    while (stream_.avail_out > 0) {
      if (stream_.avail_in == 0) refill(stream_.avail_out);
      boost::beast::error_code problem;
      inflater_->write(stream_, zlib::Flush::none, problem);
      if (problem == zlib::error::end_of_stream || problem == zlib::error::need_buffers) {
        if (stream_.avail_out > 0) fail_damaged("it unpacks to less than it claims");
      } else if (problem) {
        fail_damaged("it cannot be unpacked (", problem.message(), ')');
      }
    }
  }

  /// Reads about as much as is `wanted`, so that looking at a header costs little.
  void refill(std::size_t wanted) {
    const std::size_t end = member_.offset + member_.packed_bytes + margin;
    const std::size_t count = std::min(end - next_, std::max<std::size_t>(wanted, 1024));
    packed_.resize(margin + count);
    file_.read(next_ - margin, packed_);
    next_ += count;
    stream_.next_in = packed_.data() + margin;
    stream_.avail_in = count;
  }

  archive file_;
  zip_member member_;
  std::size_t next_;  // in the archive
  std::size_t left_;  // of the unpacked bytes
  boost::crc_32_type crc_;
  std::optional<boost::beast::zlib::inflate_stream> inflater_;
  boost::beast::zlib::z_params stream_{};
  std::vector<std::byte> packed_;
};

}  // namespace drover::detail::zip
