#pragma once

#ifdef DROVER_WITH_CUDA

#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <cuda.h>

#include <drover/device/detail/handles.hpp>
#include <drover/os/descriptor.hpp>
#include <drover/os/text.hpp>
#include <drover/prefetch/batch.hpp>
#include <drover/prefetch/detail/pipeline.hpp>
#include <drover/prefetch/detail/ring.hpp>

namespace drover::detail {

/// Pins a queue's ring, and copies from it to one device on a stream of its own. Only the consumer
/// uses it, so producers never touch CUDA. Failures throw `cuda_error`.
///
/// Three waits for events order the work. Its stream waits for the consumer's, so that a recycled
/// buffer is no longer read. The consumer's stream waits for the batch's copy. And the consumer's
/// thread waits for an earlier copy, whose slot can then be refilled.
class uploader {
 public:
  uploader(int ordinal, std::shared_ptr<slot_ring> ring)
      : ordinal_(ordinal),
        context_(ordinal),
        ring_(std::move(ring)),
        pin_(context_, ring_->memory().data(), ring_->memory().size()),
        vacated_(context_),
        stream_(context_) {
    if (!pin_.refusal().empty()) {
      notice("cannot pin ", human_bytes(ring_->memory().size()), " for prefetching (",
             pin_.refusal(), "); copying from pageable memory instead, which is slower");
    }
    for (auto i = consumer_slots - 1; i > 0; --i) flights_.push_back({gpu_event(context_), {}});
  }

  /// The pipeline's uploader for a device, made on first use.
  static std::shared_ptr<uploader> of(pipeline& line, int ordinal) {
    auto link = std::static_pointer_cast<uploader>(line.attachment());
    if (link && link->ordinal_ == ordinal) return link;
    link.reset();
    line.attach(nullptr, 0);  // a ring cannot be pinned twice
    link = std::make_shared<uploader>(ordinal, line.ring());
    line.attach(link, link->pin_.pinned_bytes());
    return link;
  }

  /// Copies each field to its address, unless that is null, after all that `consumer` has been
  /// given so far: until then, kernels may be using what that memory held before. The result marks
  /// the end of the copies, and serves for two further calls.
  const gpu_event& send(std::vector<batch_tensor> fields, std::span<void* const> addresses,
                        CUstream consumer) {
    flight& oldest = flights_[sent_++ % flights_.size()];
    oldest.landed.wait();  // before its slot goes back to the producers
    oldest.fields = std::move(fields);

    vacated_.record(consumer);
    vacated_.hold_back(stream_.get());
    for (std::size_t f = 0; f != addresses.size(); ++f) {
      const batch_tensor& from = oldest.fields[f];
      if (addresses[f] != nullptr) stream_.copy_to_device(addresses[f], from.data(), from.nbytes());
    }
    oldest.landed.record(stream_.get());
    return oldest.landed;
  }

  /// Waits for every copy.
  void drain() const noexcept {
    try {
      stream_.drain();
    } catch (const error&) {
      // A context that has failed copies nothing more, and its next user hears of it.
    }
  }

 private:
  struct flight {
    gpu_event landed;
    std::vector<batch_tensor> fields;  // they hold the slot
  };

  // Destroyed from the last: wait for the copies, release the slots, unpin, then free the ring.
  int ordinal_;
  gpu_context context_;
  std::shared_ptr<slot_ring> ring_;
  host_registration pin_;
  std::vector<flight> flights_;
  std::size_t sent_ = 0;
  gpu_event vacated_;
  gpu_stream stream_;
};

}  // namespace drover::detail

#endif
