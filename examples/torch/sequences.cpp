// Trains a GRU on sequences of differing length, which are stored end to end with no padding.
// Each batch is padded to its own longest row, and comes with the rows' lengths.

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <random>
#include <vector>

#include <torch/torch.h>

#include <drover/nn.hpp>
#include <drover/prefetch.hpp>
#include <drover/torch.hpp>

namespace {

constexpr std::int64_t vocabulary = 10;  // token 0 is the padding

struct classifier : torch::nn::Module {
  torch::nn::Embedding embed = register_module("embed", torch::nn::Embedding(vocabulary, 8));
  drover::nn::GRU gru =
      register_module("gru", drover::nn::GRU(torch::nn::GRUOptions(8, 16).batch_first(true)));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(16, 2));

  // The lengths keep the padding out of the GRU. The queue leaves them on the CPU, where they are
  // read, even when the tokens go to a GPU.
  torch::Tensor forward(const torch::Tensor& tokens, const torch::Tensor& lengths) {
    return head(gru->last_step(embed(tokens), lengths));
  }
};

// Rows of 3 to 30 tokens. A row's label says whether it has more 1s than 2s.
auto make_data(drover::arena& arena, std::size_t count) {
  drover::generator random(1);
  std::uniform_int_distribution<std::size_t> length(3, 30);
  std::uniform_int_distribution<std::int64_t> token(1, vocabulary - 1);
  std::vector<std::vector<std::int64_t>> rows(count);
  std::vector<std::int64_t> labels;
  for (std::vector<std::int64_t>& row : rows) {
    row.resize(length(random));
    std::ranges::generate(row, [&] { return token(random); });
    labels.push_back(std::ranges::count(row, 1) > std::ranges::count(row, 2) ? 1 : 0);
  }
  return std::pair{drover::ragged_tensor::from_rows(arena, rows), arena.copy(labels)};
}

}  // namespace

int main() {
  drover::arena arena;
  const auto [all_tokens, all_labels] = make_data(arena, 2500);
  const auto source = drover::rows(all_tokens, all_labels);
  drover::prefetch_queue train{drover::subset(source, 0, 2000),
                               {.batch_size = 64, .shuffle = true}};
  drover::prefetch_queue held_out{drover::subset(source, 2000, 2500), {.batch_size = 250}};

  torch::manual_seed(1);
  classifier net;
  net.to(drover::torch_device());
  drover::optim::Adam adam(net.parameters(), 1e-2);
  for (int epoch = 0; epoch < 5; ++epoch) {
    // A ragged tensor gives two fields.
    for (auto [tokens, lengths, labels] : drover::as_torch(train.epoch(epoch))) {
      adam.zero_grad();
      torch::cross_entropy_loss(net.forward(tokens, lengths), labels).backward();
      adam.step();
    }
    const torch::NoGradGuard no_grad;
    std::int64_t right = 0;
    for (auto [tokens, lengths, labels] : drover::as_torch(held_out.epoch(0))) {
      right += net.forward(tokens, lengths).argmax(1).eq(labels).sum().item<std::int64_t>();
    }
    std::cout << "epoch " << epoch << ": " << right << " of 500 held-out rows right\n";
  }
}
