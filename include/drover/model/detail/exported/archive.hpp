#pragma once

// The programs and the weights of a .pt2 file.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <torch/types.h>

#include <drover/io/detail/zip_file.hpp>
#include <drover/model/detail/exported/arguments.hpp>
#include <drover/model/detail/exported/format/architecture.hpp>
#include <drover/model/detail/exported/format/read_graph.hpp>
#include <drover/model/detail/exported/format/weight_index.hpp>
#include <drover/os/error.hpp>

namespace drover::detail::exported {

using named_tensors = std::map<std::string, at::Tensor>;

inline constexpr const char* save_it_again =
    ". Write it with torch.export.save, in PyTorch 2.11 or later";

/// What drover's exporter adds to a file that it has checked.
struct exporter_notes {
  std::int64_t draws = 1;  ///< of the first weights, the file's own among them
  /// The modules whose own code is the same in both modes.
  std::set<std::string> ignore_mode{};
};

/// A file holds programs by name. Each call throws `error` for what it cannot read. LibTorch's own
/// reader would check no CRC.
class archive {
 public:
  explicit archive(const std::filesystem::path& path) : file_(zip::open_file(path)) {
    if (file_.size < 4 || file_.text(0, 4) != zip::member_magic)
      fail("it is no zip archive", save_it_again);
    for (zip::entry& each : zip::read_directory(file_)) {
      // It is 0 after torch.serialization.set_crc32_options(False).
      if (each.member.crc == 0U) each.member.crc.reset();
      // They are all in one folder, which is named after the file.
      records_.emplace(each.name.substr(each.name.find('/') + 1), each.member);
    }
    if (!has_program("model")) {
      fail("it has no exported program named \"model\", so it may be from torch.save, ",
           "TorchScript or AOTInductor", save_it_again);
    }
    if (records_.contains("byteorder") && text("byteorder") != "little") {
      fail("it is from a big-endian machine. Export it on one like this");
    }
  }

  /// The settings of each model in the file, such as "depth=2 width=64". There is at least one.
  [[nodiscard]] std::vector<std::string> architectures() {
    constexpr const char* record = "drover/architectures.json";
    if (!records_.contains(record)) return {""};
    return read_json(text(record), [](const json& stated) {
      std::vector<std::string> all;
      for (const json& each : items_of(stated)) all.push_back(name_of(each));
      if (all.empty()) fail_damaged("it lists no model");
      return all;
    });
  }

  /// From here on it reads the model that has these settings. The first is laid out as any file's
  /// is, and each other in a folder of its own.
  void choose(const std::string& settings) {
    const std::size_t chosen = find_architecture(architectures(), settings);
    if (chosen == 0) return;
    const std::string folder = concat("drover/architectures/", chosen, '/');
    for (const auto& [name, member] : std::exchange(records_, {})) {
      if (name.starts_with(folder)) records_.emplace(name.substr(folder.size()), member);
    }
  }

  [[nodiscard]] bool has_program(const std::string& program) const {
    return records_.contains(concat("models/", program, ".json"));
  }

  [[nodiscard]] graph graph_of(const std::string& program) {
    return read_graph(text(concat("models/", program, ".json")));
  }

  [[nodiscard]] std::optional<exporter_notes> notes() {
    constexpr const char* record = "drover/notes.json";
    if (!records_.contains(record)) return std::nullopt;
    return read_json(text(record), [](const json& stated) {
      exporter_notes read{.draws = whole_of(stated.at("draws"))};
      if (read.draws < 1) fail_damaged("it has no first weights");
      for (const json& each : items_of(stated.at("ignore_mode")))
        read.ignore_mode.insert(name_of(each));
      return read;
    });
  }

  /// Gives a state dict the elements of one of the exporter's further draws, from 1.
  void load_draw(std::int64_t draw, const named_tensors& state) {
    for (const auto& [name, tensor] : state) {
      const at::Tensor data = bytes(concat("drover/draws/", draw, '/', name));
      if (std::cmp_not_equal(data.numel(), tensor.nbytes())) {
        fail_damaged("a draw of ", name, " has the wrong size");
      }
      tensor.detach().copy_(at::from_blob(data.data_ptr(), tensor.sizes(), tensor.scalar_type()));
    }
  }

  /// Its state dict. Tied names have one tensor, and no others share memory, so each can be moved
  /// to a device alone.
  [[nodiscard]] named_tensors state_of(const std::string& program) {
    named_tensors state;
    for (const auto& [record, weights] : index_of(program, "weights")) {
      const at::Tensor data = bytes("data/weights/" + record);
      const stored_weight* last = nullptr;
      for (const stored_weight& each : weights) {
        const bool tied = last != nullptr && last->place() == each.place();
        if (!tied) require_own_memory(each, last);
        state[each.name] =
            tied ? state[last->name] : view_of(each, data).clone().set_requires_grad(each.learns);
        last = &each;
      }
    }
    return state;
  }

  [[nodiscard]] named_tensors constants_of(const std::string& program) {
    named_tensors constants;
    for (const auto& [record, weights] : index_of(program, "constants")) {
      const at::Tensor data = bytes("data/constants/" + record);
      for (const stored_weight& each : weights) constants[each.name] = view_of(each, data);
    }
    return constants;
  }

 private:
  weight_index index_of(const std::string& program, const char* folder) {
    const std::string record = concat("data/", folder, '/', program, '_', folder, "_config.json");
    if (!records_.contains(record)) {
      fail("its ", folder,
           " are a pickle, as old versions of PyTorch wrote them, and drover never ", "loads one",
           save_it_again);
    }
    return read_weight_index(text(record));
  }

  static void require_own_memory(const stored_weight& weight, const stored_weight* previous) {
    if (weight.elements > weight.end - weight.begin) {
      fail(weight.name, " repeats its elements, as expand() makes it. Call contiguous() on it");
    }
    if (previous == nullptr) return;
    if (weight.begin >= previous->end && weight.type.code == previous->type.code) return;
    fail(previous->name, " and ", weight.name, " are different views of the same memory. Register ",
         "one of them, and take the view in forward");
  }

  static at::Tensor view_of(const stored_weight& weight, const at::Tensor& data) {
    const at::ScalarType type = scalar_type_of(weight.type);
    if (weight.end > data.numel() / static_cast<std::int64_t>(c10::elementSize(type))) {
      fail("it lacks the elements of ", weight.name,
           ". Export a model that is not on the meta device");
    }
    return at::empty({0}, type).set_(data.storage(), weight.begin, weight.sizes, weight.strides);
  }

  /// PyTorch compresses nothing, so all the records together are smaller than the file.
  [[nodiscard]] std::size_t size_of(const std::string& record) const {
    if (!records_.contains(record)) fail_damaged("it lacks ", record);
    const zip_member& member = records_.at(record);
    if (member.method != zip_member::stored || member.bytes != member.packed_bytes) {
      fail(record, " is compressed, so the file was packed again", save_it_again);
    }
    return member.bytes;
  }

  std::string text(const std::string& record) {
    const std::size_t size = size_of(record);
    if (size > max_json_bytes) {
      fail(record, " has ", human_bytes(size), ", and the limit is ", human_bytes(max_json_bytes),
           ". Export unrolls loops, so move a long one out of the model");
    }
    std::string result(size, '\0');
    zip::read_member(file_, records_.at(record), std::as_writable_bytes(std::span(result)));
    return result;
  }

  at::Tensor bytes(const std::string& record) {
    const std::size_t size = size_of(record);
    at::Tensor result = at::empty({static_cast<std::int64_t>(size)}, at::kByte);
    zip::read_member(file_, records_.at(record),
                     {static_cast<std::byte*>(result.mutable_data_ptr()), size});
    return result;
  }

  zip::archive file_;
  std::map<std::string, zip_member> records_;
};

}  // namespace drover::detail::exported
