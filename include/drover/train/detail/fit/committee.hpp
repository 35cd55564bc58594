#pragma once

// Fitted models, as they are read from their files.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <drover/sweep/detail/store/records.hpp>
#include <drover/sweep/detail/store/sealed_file.hpp>
#include <drover/train/detail/fit/builder.hpp>
#include <drover/train/detail/fit/member.hpp>
#include <drover/train/detail/fit/metrics.hpp>

namespace drover::detail::fits {

struct model_file {
  /// Throws `file_error` if it is missing, damaged or of a later version. It has no members if
  /// `fit` did not write it.
  explicit model_file(std::filesystem::path from)
      : path(std::move(from)), tensors(read_state_dict(path)) {
    about_file("read", path, [&] {
      const metadata all = tensor_file(path).metadata();
      if (all.contains(trials::checksum_note) && !trials::open_sealed(path))
        fail("it is damaged. Put it back");
      if (!all.contains(model_note)) return;
      try {
        notes = trials::decode<model_notes>(trials::parse_json(all.at(model_note)));
      } catch (const json::exception& e) {
        fail("its description of the model is damaged (", e.what(), ')');
      }
      if (notes.version > model_version)
        fail("its model has version ", notes.version, ". Use a newer drover");
    });
  }

  [[nodiscard]] std::vector<scale> scales_of(const member_form& form) const {
    std::vector<scale> all(form.inputs.size() + 1);
    for (std::size_t f = 0; f != form.inputs.size(); ++f) {
      if (form.inputs[f].scaled) all[f] = scale_in(tensors, form.prefix + name_of_input(f));
    }
    if (form.target.scaled) all.back() = scale_in(tensors, form.prefix + 'y');
    return all;
  }

  [[nodiscard]] target_codec codec_of(const member_form& form) const {
    return {form.target, scales_of(form).back(), notes.target};
  }

  std::filesystem::path path;
  tensor_dict tensors;
  model_notes notes;
};

/// Building a model draws its first weights, which must not change the program's random numbers.
/// With the seed of its training, it also draws the same tensors that it does not register.
inline learner build_aside(const builder& build, const json& config, const fit_context& context,
                           std::uint64_t seed = 0) {
  const kept_generators random;
  seed_generator(c10::kCPU, seed);
  return build.make(config, context);
}

/// A file's member, with its weights. It stays where it is built, so that no program starts CUDA
/// unasked.
inline learner rebuild(const model_file& file, const member_form& form, const builder& build) {
  learner model = build_aside(build, form.config, file.notes.context(form.draw), form.seed);
  tensor_dict own;
  for (const auto& [name, tensor] : file.tensors) {
    if (name.starts_with(form.prefix) && name.find('/', form.prefix.size()) == std::string::npos) {
      own.emplace(name.substr(form.prefix.size()), tensor);
    }
  }
  const auto drop_scale = [&](const std::string& name) {
    own.erase(name + "_mean"), own.erase(name + "_stddev");
  };
  for (std::size_t f = 0; f != form.inputs.size(); ++f) {
    if (form.inputs[f].scaled) drop_scale(name_of_input(f));
  }
  if (form.target.scaled) drop_scale("y");
  about_file("load", file.path, [&] { load_state_dict(*model.model, own); });
  return model;
}

/// Weights fit any model of their shapes, whatever its activations.
inline void require_as_trained(const member& built, const model_file& file) {
  const auto then = file.tensors.find(built.form().prefix + check_name);
  if (then == file.tensors.end()) return;
  const Tensor now = built.check(file.notes.inputs);
  const double slack = 1e-4 + (5e-3 * then->second.abs().max().item<double>());
  if (now.defined() && now.sizes() == then->second.sizes() && now.allclose(then->second, 0, slack))
    return;
  throw file_error(
      "load", file.path,
      "with these weights, the model that the function builds gives other outputs than in "
      "training. Put back its layers and its config's enumerators, and register each of its "
      "tensors");
}

/// What a folder holds of its data, and how its models are scored on that.
class held_out_data {
 public:
  /// `model` is in that folder. Its loss and scales define `val_loss`.
  held_out_data(const std::filesystem::path& dir, const model_file& model, const builder& build)
      : scorer_(rebuild(model, model.notes.members.front(), build)) {
    const std::optional<tensor_file> file = trials::open_sealed(dir / trials::targets_file);
    if (!file) {
      throw file_error("read", dir / trials::targets_file,
                       "it is missing or damaged. Put it back, or let fit train a further config");
    }
    goal = {trials::note_of(file->metadata(), "metric"),
            trials::note_of(file->metadata(), "best") == "highest"};
    const tensor_dict all = read_state_dict(file->path());
    held_out = required(all, "roles") == static_cast<int>(folds::role::validates);
    for (const member_form& each : model.notes.members) {
      judges_.emplace_back(scorer_, model.codec_of(each),
                           required(all, "targets").index({held_out[std::ssize(judges_)]}));
    }
  }
  held_out_data(const held_out_data&) = delete;
  held_out_data& operator=(const held_out_data&) = delete;
  ~held_out_data() = default;

  [[nodiscard]] std::vector<std::string> metrics() const { return judges_.front().names(); }

  /// The mean over the folds, whose `predictions` follow one another.
  [[nodiscard]] double score(const std::string& metric, const Tensor& predictions) const {
    double sum = 0;
    for (std::int64_t first = 0; const judge& each : judges_) {
      const std::int64_t size = each.truth().size(0);
      sum += each.of_predictions(metric,
                                 predictions.narrow(0, std::exchange(first, first + size), size));
    }
    return sum / static_cast<double>(judges_.size());
  }

  trials::objective goal;
  Tensor held_out;  ///< [folds, samples]

 private:
  learner scorer_;
  std::vector<judge> judges_;
};

/// What a `fitted_model` is.
struct committee {
  /// Adds a file's models, which together get this weight. Of a series' folds it takes the last,
  /// since the others have not seen the latest data.
  void add(const model_file& file, double weight, const builder& build) {
    notes = file.notes;
    std::vector<member_form> forms = std::exchange(notes.members, {});
    if (std::exchange(notes.walks_forward, false)) {
      forms = {forms.back()};
      forms.front().weight = 1;
    }
    for (member_form& form : forms) {
      form.weight *= weight;
      configs.push_back(build.describe(form.config));
      require_as_trained(members.emplace_back(rebuild(file, form, build), form,
                                              file.scales_of(form), notes.target),
                         file);
    }
  }

  model_notes notes;  ///< less the members
  std::deque<member> members;
  std::vector<std::string> configs;  ///< of the members, as text
  std::optional<held_out_data> data;
  Tensor held_out_predictions;  ///< fold after fold
  std::mutex in_use;
};

}  // namespace drover::detail::fits
