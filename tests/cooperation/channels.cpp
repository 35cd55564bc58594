#include <algorithm>
#include <cmath>
#include <string>
#include <thread>
#include <vector>

#include "helpers.hpp"

namespace cooperation_test {
namespace {

void send_numbers(const channel<int>& out, int first, int count) {
  for (int i = first; i != first + count; ++i) out.send(i);
}

std::vector<int> receive_all(const channel<int>& in) {
  std::vector<int> all;
  while (const auto number = in.receive()) all.push_back(*number);
  return all;
}

/// What each end does with a channel of capacity 1 that nobody else uses.
std::string try_the_limits(const channel<int>& queue) {
  std::string story = complaint_of([&] { static_cast<void>(queue.receive(1ms)); });
  queue.send(1, 0s);
  story += "; " + complaint_of([&] { queue.send(2, 1ms); });
  queue.close();
  story += queue.send(3) ? "; sent" : "; refused";
  for (const int number : receive_all(queue)) story += "; got " + std::to_string(number);
  return story;
}

std::string wait_in_vain(const channel<pid_t>& started, const channel<int>& empty) {
  started.send(::getpid());
  return complaint_of([&] { static_cast<void>(empty.receive()); });
}

void send_tensor_and_exit(const channel<shared_tensor>& out) {
  out.send(helpers::counting<float>({100'000}));
  ::_exit(3);
}

int take_one(const channel<int>& in) { return in.receive().value(); }
void give_one(const channel<int>& out, int number) { out.send(number); }

TEST_CASE("quick tasks that use channels start in order, so each finds its partner") {
  drover::process_pool pool{{.workers = 2}};
  std::vector<drover::future<int>> taken;
  for (int n = 0; n != 1000; ++n) {
    const channel<int> link(1);
    taken.push_back(pool.submit<take_one>(link));
    static_cast<void>(pool.submit<give_one>(link, n));
  }
  int right = 0;
  for (int n = 0; auto& number : taken) right += number.get() == n++ ? 1 : 0;
  CHECK(right == 1000);
}

void fill_what_arrives(const channel<writable_tensor>& in) {
  const writable_tensor target = in.receive().value();
  std::ranges::fill(target.values<int>(), 7);
}

void answer_on_what_arrives(const channel<channel<int>>& in) { in.receive().value().send(42); }

void relay_on_two_threads(const channel<int>& in, const channel<int>& out) {
  const auto relay = [&] {
    while (const auto number = in.receive()) out.send(*number);
  };
  const std::jthread second(relay);
  relay();
}

}  // namespace

TEST_CASE("each message reaches one receiver, in its sender's order") {
  constexpr int each = 300;
  process_pool pool{{.workers = 4}};
  const channel<int> queue(3);
  std::array receivers{pool.submit<receive_all>(queue), pool.submit<receive_all>(queue)};
  std::array senders{pool.submit<send_numbers>(queue, 0, each),
                     pool.submit<send_numbers>(queue, each, each)};
  send_numbers(queue, 2 * each, each);
  for (auto& sender : senders) sender.get();
  queue.close();

  helpers::indices all;
  for (auto& receiver : receivers) {
    std::vector<int> got = receiver.get();
    std::ranges::stable_sort(got, {}, [](int number) { return number / each; });
    CHECK(std::ranges::is_sorted(got));
    all.insert(all.end(), got.begin(), got.end());
  }
  std::ranges::sort(all);
  CHECK(all == helpers::count_up(0, 3 * each));
}

TEST_CASE("a timeout has no effect, and a closed channel can be emptied but not filled") {
  const std::string story =
      "timed out waiting for a message on a channel; timed out waiting for room in a channel; "
      "refused; got 1";
  process_pool pool{{.workers = 1}};
  CHECK(try_the_limits(channel<int>(1)) == story);
  CHECK(pool.submit<try_the_limits>(channel<int>(1)).get() == story);
  CHECK_THROWS_AS(channel<int>(1).receive(0s), drover::channel_timeout);
}

TEST_CASE("a channel refuses a capacity of zero and a timeout that is no number") {
  CHECK_THROWS_WITH(channel<int>(0), ContainsSubstring("at least one"));
  CHECK_THROWS_WITH(channel<int>(1).receive(drover::seconds(NAN)), ContainsSubstring("NaN"));
}

TEST_CASE("a request to stop releases a task that waits on a channel") {
  process_pool pool{{.workers = 1}};
  const channel<pid_t> started(1);
  auto waiting = pool.submit<wait_in_vain>(started, channel<int>(1));
  REQUIRE(started.receive());
  waiting.cancel(1h);
  CHECK_THAT(waiting.get(), ContainsSubstring("asked to stop"));
  CHECK(pool.submit<try_the_limits>(channel<int>(1)).get().starts_with("timed out"));
}

TEST_CASE("a tensor outlives its sender and the pool, and is freed with its last holder") {
  const drover::arena memory;
  const channel<shared_tensor> queue(1);
  {
    process_pool pool{{.workers = 1, .arena = memory}};
    CHECK(error_of(pool.submit<send_tensor_and_exit>(queue)).exit_code() == 3);
  }
  CHECK(memory.used_bytes() >= 400'000);
  CHECK(queue.receive().value()[99'999].item<float>() == 99'999.0F);
  CHECK(memory.used_bytes() == 0);
}

TEST_CASE("tensors and channels cross a channel as themselves, not as copies") {
  process_pool pool{{.workers = 1}};
  const writable_tensor target = drover::arena().allocate<int>({5});
  const channel<writable_tensor> tensors(1);
  tensors.send(target);
  pool.submit<fill_what_arrives>(tensors).get();
  CHECK(helpers::elements<int>(target) == std::vector(5, 7));

  const channel<int> replies(1);
  const channel<channel<int>> requests(1);
  requests.send(replies);
  pool.submit<answer_on_what_arrives>(requests).get();
  CHECK(replies.receive() == 42);
}

TEST_CASE("several threads of a task may wait on channels at once") {
  process_pool pool{{.workers = 1}};
  const channel<int> in(1);
  const channel<int> out(200);
  auto relay = pool.submit<relay_on_two_threads>(in, out);
  send_numbers(in, 0, 200);
  in.close();
  relay.get();
  out.close();
  const std::vector<int> got = receive_all(out);
  CHECK(std::ranges::is_permutation(got, helpers::count_up(0, 200)));
}

}  // namespace cooperation_test
