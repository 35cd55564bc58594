#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <ATen/Context.h>

#include <drover/sweep/detail/store/sealed_file.hpp>
#include <drover/sweep/detail/trial/group_state.hpp>
#include <drover/sweep/detail/trial/training_notes.hpp>
#include <drover/sweep/trial.hpp>
#include <drover/torch/device.hpp>
#include <drover/train/detail/checkpoint/model_part.hpp>
#include <drover/train/detail/checkpoint/queue_part.hpp>
#include <drover/train/detail/checkpoint/value_parts.hpp>

namespace drover::detail::trials {

/// Saves and restores the parts of one checkpoint together.
class part_saver {
 public:
  explicit part_saver(group_state& trial) : trial_(&trial) {}
  part_saver(const part_saver&) = delete;
  part_saver& operator=(const part_saver&) = delete;
  ~part_saver() = default;

  void add_part(std::unique_ptr<part> next) {
    next->prefix = concat("drover/", parts_.size(), '/');
    next->shared = sharing;
    parts_.push_back(std::move(next));
  }

  bool sharing =
      false;  ///< whether the members of a group must agree in the parts that are added now

  void add_model(std::function<torch::nn::Module&()> model) {
    ++models_;
    add_part(std::make_unique<model_part>(std::move(model),
                                          models_ > 1 ? concat("model", models_, '/') : ""));
  }

  void add_queue(std::function<pipeline*()> line) {
    add_part(std::make_unique<queue_position_part>(
        std::move(line), *trial_, [this] { restore_again(restoring::before_batches); }));
  }

  /// Call it once, after the last part is added. Throws `error` for a part that could not be saved.
  kept_variables variables() {
    // Last, in case restoring another part draws a number.
    add_part(std::make_unique<generator_part>(cpu_generator_));
    if (torch_device().is_cuda()) {
      gpu_generator_ = at::globalContext().defaultGenerator(torch_device());
      gpu_part_.emplace(gpu_generator_).prefix = "drover/cuda/";
    }
    save_context rehearsal{.table = tensor_table(originals_), .warn = [](const std::string&) {}};
    json initial = save_parts(rehearsal);
    rehearsal.table.record_in(originals_);
    static_cast<void>(weights());
    return {.gather = [this](save_kind kind) { return gather(kind); },
            .restore = std::bind_front(&part_saver::restore, this),
            .initial = [initial = std::move(initial)]() mutable { return std::move(initial); },
            .loop_resumes = [this] { loop_resumes(); },
            .epoch_begins = [this] { epoch_begins(); },
            .repeating = [this] { return trial_->in_epoch() && is_due(restoring::before_batches); },
            .resumable = [this] { return std::ranges::all_of(parts_, &part::resumable); },
            .announce_their_end = true};
  }

  /// Whatever the program does to the parts from here to its epochs is meant, and stands.
  void keep_changes() { restore_again(restoring::before_epochs); }

 private:
  /// A restore that is not yet for good.
  struct unfinished_restore {
    json values;
    restore_context context;
    bool was_in_loop = false;
  };

  [[nodiscard]] std::function<void(const std::string&)> warn_once() {
    return [this](const std::string& text) {
      if (warned_.insert(text).second) trial_->warn(text);
    };
  }

  /// Loose tensors count only where there is no model, whose file must load by its names alone.
  [[nodiscard]] tensor_dict weights() const {
    tensor_dict all;
    for (const auto& each : parts_) {
      if (models_ == 0 || each->saved_with() == part::stage::model) each->add_weights(all);
    }
    return all;
  }

  /// One item for each part.
  json save_parts(save_context& to) {
    std::vector<json> saved(parts_.size());
    for (const auto stage : {part::stage::model, part::stage::value, part::stage::optimiser}) {
      for (std::size_t i = 0; i != parts_.size(); ++i) {
        if (parts_[i]->saved_with() == stage) saved[i] = parts_[i]->save(to);
      }
    }
    json values = json_array();
    for (json& each : saved) add_item(values, std::move(each));
    return values;
  }

  checkpoint_contents gather(save_kind kind) {
    if (kind == save_kind::best_model) {
      tensor_dict dense = weights();
      for (auto& [name, tensor] : dense) tensor = tensor.detach().to_dense();
      return contents_of(dense);
    }
    require_restored();
    save_context to{.kind = kind, .table = tensor_table(originals_), .warn = warn_once()};
    json values = save_parts(to);
    json common = json_object();
    if (gpu_part_) add_field(common, "cuda", gpu_part_->save(to));
    checkpoint_contents contents = contents_of(to.table.elements());
    for (std::size_t i = 0; i != parts_.size(); ++i) {
      if (parts_[i]->shared)
        contents.common =
            digest().add(concat(contents.common, json_text(item_of(values, i)))).value();
    }
    add_field(common, "tensors", encode(std::move(to.table).finish()));
    add_item(values, std::move(common));
    add_values(contents, values);
    return contents;
  }

  void restore(const tensor_file& file, const restore_request& request) {
    tensor_dict elements = read_state_dict(file.path());
    if (file.metadata().at("drover.version") == "1") return restore_version_1(file, elements);
    if (elements.contains(member_tensor))
      return restore_stacked(file, elements, request.amend != nullptr);
    json values = read_values(file, parts_.size(), 1);
    const json& common = item_of(values, parts_.size());
    restore_context from{.table = {decode<std::vector<tensor_entry>>(field_of(common, "tensors")),
                                   std::move(elements)},
                         .warn = warn_once()};
    bool was_in_loop = false;
    for (const auto stage : {part::stage::model, part::stage::value, part::stage::optimiser}) {
      if (stage == part::stage::value) from.table.bind(originals_);
      for (std::size_t i = 0; i != parts_.size(); ++i) {
        if (parts_[i]->saved_with() != stage) continue;
        parts_[i]->prepare(item_of(values, i), from.table);
        was_in_loop = was_in_loop || parts_[i]->was_in_loop(item_of(values, i));
      }
    }
    from.forks = request.amend != nullptr;
    if (from.forks) request.amend(values);
    if (request.loop > 0) from.when = restoring::before_epochs;
    apply(values, from);
    if (request.loop > 0)
      unfinished_.emplace(unfinished_restore{std::move(values), std::move(from), was_in_loop});
  }

  [[nodiscard]] bool is_due(restoring after) const noexcept {
    return unfinished_ && unfinished_->context.when == after;
  }

  /// The stretch of code that followed the restore `after` has run.
  void restore_again(restoring after) {
    if (!is_due(after)) return;
    auto& [values, context, was_in_loop] = *unfinished_;
    const bool more = after == restoring::before_epochs && was_in_loop;
    context.when = more ? restoring::before_batches : restoring::for_good;
    context.again = true;
    apply(values, context);
    if (!more) unfinished_.reset();
  }

  void apply(const json& values, restore_context& from) {
    from.table.apply();
    for (std::size_t i = 0; i != parts_.size(); ++i) parts_[i]->restore(item_of(values, i), from);
    // A trial may move between a GPU and the CPU, though not exactly.
    const json& common = item_of(values, parts_.size());
    if (gpu_part_ && has_field(common, "cuda")) gpu_part_->restore(field_of(common, "cuda"), from);
  }

  void restore_version_1(const tensor_file& file, const tensor_dict& elements) {
    const json values = read_values(file, parts_.size());
    for (std::size_t i = 0; i != parts_.size(); ++i) {
      parts_[i]->restore_version_1(item_of(values, i), elements);
    }
    if (gpu_part_ && elements.contains(gpu_part_->prefix + "state")) {
      gpu_part_->restore_version_1(json_null(), elements);
    }
  }

  /// Such a file has one more part before the generator, and lists only some parts' own values.
  void restore_stacked(const tensor_file& file, tensor_dict elements, bool forks) {
    const json common = read_values(file, parts_.size() + 1, 1);
    const json own = parse_json(text_in(file, member_tensor));
    restore_context from{.forks = forks, .table = {{}, {}}, .warn = warn_once()};
    elements[parts_.back()->prefix + "state"] =
        elements.at(concat("drover/", parts_.size(), "/state"));
    for (std::size_t i = 0, listed = 0; i != parts_.size(); ++i) {
      const bool has_own =
          parts_[i]->saved_with() != part::stage::value || item_of(common, i).is_null();
      parts_[i]->restore_stacked(item_of(common, i), has_own ? item_of(own, listed++) : json(),
                                 elements, from);
    }
  }

  void require_restored() const {
    if (!unfinished_) return;
    fail("this trial was saved within a loop over batches, which it did not enter again. Give ",
         "the queue the same epoch number as then, or delete the trial's folder");
  }

  void loop_resumes() {
    restore_again(restoring::before_epochs);
    for (const auto& each : parts_) each->loop_resumes();
  }

  void epoch_begins() {
    if (std::exchange(has_begun_, true)) require_restored();
    if (gpu_part_) gpu_part_->epoch_begins();
    for (const auto& each : parts_) each->epoch_begins();
    if (in_extra_epoch()) require_learning();
  }

  /// A rate of 0 at the start of an epoch may yet rise within it, so the weights must tell.
  void require_learning() {
    double sum = 0;
    for (const auto& each : parts_) sum += each->sum_if_idle();
    if (std::exchange(idle_sum_, sum) == sum && sum != 0) fail(rate_has_run_out);
  }

  group_state* trial_;
  at::Generator cpu_generator_ = at::globalContext().defaultGenerator(torch::kCPU);
  at::Generator gpu_generator_;
  std::optional<generator_part> gpu_part_;
  std::vector<std::unique_ptr<part>> parts_;
  std::size_t models_ = 0;
  original_tensors originals_;
  std::optional<unfinished_restore> unfinished_;
  std::set<std::string> warned_;
  double idle_sum_ = 0;
  bool has_begun_ = false;
};

}  // namespace drover::detail::trials
