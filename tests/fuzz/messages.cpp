// An input's first byte picks what it is: a stream of one of the four kinds of message, which goes
// through a real socket in pieces, or a value as a task would get it. The second sizes the pieces.

#include <array>
#include <bitset>
#include <chrono>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <stack>
#include <string>
#include <string_view>
#include <tuple>
#include <variant>
#include <vector>

#include <drover/pool/detail/wire/frames.hpp>
#include <drover/pool/detail/wire/protocol.hpp>
#include <drover/pool/detail/wire/serialize_tensors.hpp>

#include "target.hpp"

namespace fuzz {
namespace {

using namespace drover::detail;

struct tree {
  std::vector<tree> branches{};
};

enum class colour : std::uint8_t { red, green };

struct assortment {
  std::u32string name{};
  std::map<std::string, std::variant<std::monostate, colour, std::vector<assortment>>> parts{};
  std::optional<std::tuple<bool, std::complex<float>, std::tuple<>>> extra{};
  std::array<std::vector<bool>, 2> masks{};
  std::stack<std::int16_t> pile{};
  std::bitset<5> flags{};
  std::chrono::milliseconds wait{};
  std::filesystem::path path{};
};

using tensors = std::pair<drover::shared_tensor, drover::ragged_tensor>;

/// Views of one block, which every parcel carries.
const tensors& sample_tensors() {
  static const tensors both = [] {
    const auto all = drover::arena().copy(std::vector<std::int64_t>{0, 1, 1, 4, 5, 6});
    return tensors{all.reshape({2, 3}).transpose(0, 1), {all.slice(0, 2, 6), all.slice(0, 0, 4)}};
  }();
  return both;
}

const std::vector<resource>& attachments() {
  static const std::vector<resource> all = pack(sample_tensors()).resources;
  return all;
}

void check_inside_block(const drover::shared_tensor& tensor) {
  if (tensor.numel() == 0) return;
  const auto& storage = *static_cast<const block*>(attachments().at(0).object.get());
  require(tensor.data() >= storage.data(), "a tensor starts in its block");
  // Reals cannot overflow, and are exact at the size of a block.
  const auto width = static_cast<double>(size_of(tensor.dtype()));
  double end = static_cast<double>(tensor.data() - storage.data()) + width;
  for (std::size_t d = 0; d != tensor.shape().size(); ++d) {
    require(tensor.strides()[d] >= 0, "strides go forwards");
    end += static_cast<double>(tensor.shape()[d] - 1) * static_cast<double>(tensor.strides()[d]) *
           width;
  }
  require(end <= static_cast<double>(storage.size()), "a tensor ends in its block");
}

template <class T>
void check_value(std::string_view bytes) {
  std::optional<T> value;
  try {
    parcel_reader in(bytes, attachments());
    value = read_value<T>(in);
  } catch (const drover::error&) {
    return;
  }
  if constexpr (std::same_as<T, tensors>) {
    check_inside_block(value->first);
    check_inside_block(value->second.values());
    check_inside_block(value->second.offsets());
  }
  const parcel again = pack(*value);
  require(pack(unpack<T>(again)).bytes == again.bytes, "what was read can be sent on unchanged");
}

/// The messages of a stream that arrives `piece` bytes at a time, and "damaged" if it ends so.
template <class Message>
std::vector<std::string> receive(std::string_view stream, std::size_t piece) {
  static const socket_ends ends = make_socket_pair();
  std::vector<std::string> got;
  frame_reader<Message> reader;
  for (; !stream.empty(); stream.remove_prefix(piece)) {
    piece = std::min(piece, stream.size());
    require(write_all(ends.far.get(), stream.substr(0, piece)) &&
                reader.fill(ends.near.get(), blocking::no) == stream_state::progressed,
            "a piece arrives");
    try {
      while (const auto message = reader.pop()) got.push_back(pack(*message).bytes);
    } catch (const drover::error&) {
      got.emplace_back("damaged");
      break;
    }
  }
  return got;
}

template <class Message>
std::string stream_of(const std::vector<Message>& messages) {
  static const socket_ends ends = make_socket_pair();
  std::string stream;
  frame_writer<Message> writer;
  for (const Message& each : messages) {
    writer.push(each);
    require(writer.flush(ends.far.get(), blocking::no) == stream_state::progressed, "it is sent");
    std::array<char, 8192> chunk;
    const ssize_t n = ::recv(ends.near.get(), chunk.data(), chunk.size(), MSG_DONTWAIT);
    require(n > 0, "it arrives");
    stream.append(chunk.data(), static_cast<std::size_t>(n));
  }
  return stream;
}

template <class Message>
void check_stream(std::string_view stream, std::size_t piece) {
  std::vector<std::string> whole = receive<Message>(stream, stream.size());
  require(receive<Message>(stream, piece) == whole, "how a stream is cut up makes no difference");
  std::erase(whole, "damaged");
  if (whole.empty()) return;
  const auto last = unpack<Message>({.bytes = whole.back(), .resources = {}});
  const std::string again = stream_of<Message>({last});
  require(receive<Message>(again, again.size()) == std::vector{whole.back()},
          "what was read can be sent on unchanged");
}

}  // namespace

std::vector<std::string> seeds() {
  using namespace protocol;
  const package contents{.bytes = "bytes", .handles = {{.loan = 1, .size = 4096}}};
  const assortment leaf{.name = U"é", .extra = {{true, {1, 2}, {}}}, .masks = {{{true}, {}}}};
  const assortment rich{.parts = {{"a", colour::green}, {"b", std::vector{leaf, leaf}}},
                        .pile = std::stack<std::int16_t>({1, 2}),
                        .flags = 5,
                        .path = "a/b"};
  // As deep as the input's size allows, which is over the limit.
  std::string deep;
  for (int level = 0; level != 1020; ++level) deep += pack(std::uint64_t{1}).bytes;
  std::vector<std::string> all{
      stream_of<to_server>(
          {protocol::spawn{.worker = 1, .environment = {"A=1", ""}}, protocol::kill{1}}),
      stream_of<from_server>({listening{}, spawned{1, 2}, not_spawned{1, "why"}, exited{1, 9}}),
      stream_of<to_worker>({configure{.device = drover::gpu{"GPU-1", "card", 1}},
                            run{.function = {"library", 1, 2}, .arguments = contents},
                            open_segment{1, 4096},
                            open_segment{2, 80, file_location{"/x.npy", 1, 2}}, close_segment{1},
                            reply{.contents = contents}}),
      stream_of<from_worker>(
          {finished{.failure = thrown{"type", "what"}, .result = contents, .returned = {1, 2}},
           give_back{1}, request{.timeout_seconds = 1, .contents = contents}}),
      pack(rich).bytes,
      pack(sample_tensors()).bytes,
      deep + pack(tree{}).bytes};
  for (std::size_t i = 0; i != all.size(); ++i) all[i].insert(0, 2, static_cast<char>(i));
  return all;
}

void test(std::string_view input) {
  if (input.size() < 2) return;
  const std::string_view rest = input.substr(2);
  const std::size_t piece = 1 + static_cast<unsigned char>(input[1]) + (rest.size() / 8);
  switch (static_cast<unsigned char>(input[0]) % 7) {
    case 0:
      return check_stream<protocol::to_server>(rest, piece);
    case 1:
      return check_stream<protocol::from_server>(rest, piece);
    case 2:
      return check_stream<protocol::to_worker>(rest, piece);
    case 3:
      return check_stream<protocol::from_worker>(rest, piece);
    case 4:
      return check_value<assortment>(rest);
    case 5:
      return check_value<tensors>(rest);
    default:
      return check_value<tree>(rest);
  }
}

}  // namespace fuzz
