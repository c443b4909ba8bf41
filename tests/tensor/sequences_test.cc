#include "tensor/sequences.h"

#include <random>

#include "support.h"

namespace narrowcast {
namespace {

std::vector<int64_t> numbers_in(const Tensor& sequence) {
  std::vector<int64_t> numbers;
  for (const Tensor& item : sequence.items()) numbers.push_back(*item.data<int64_t>());
  return numbers;
}

TEST(Sequences, NoChangeShowsInAnEarlierSequence) {
  std::mt19937 random(1);  // NOLINT(*-msc*, *-random-generator-seed): the same every time.
  std::vector<std::pair<Tensor, std::vector<int64_t>>> all{{Tensor::sequence(DType::kI64, {}), {}}};
  for (int64_t step = 0; step < 2000; ++step) {
    auto [sequence, numbers] = all[all.size() - 1 - (random() % 8 == 0 ? 3 % all.size() : 0)];
    const bool erases = !numbers.empty() && random() % 3 == 0;
    const int64_t last = std::ssize(numbers) - (erases ? 1 : 0);
    const int64_t position = std::array<int64_t, 5>{0, 0, last / 2, last, last}[random() % 5];
    if (erases) {
      numbers.erase(numbers.begin() + position);
      all.emplace_back(without_item(sequence, position), numbers);
    } else {
      numbers.insert(numbers.begin() + position, step);
      all.emplace_back(with_item(sequence, position, Tensor::scalar(step)), numbers);
    }
  }
  for (const auto& [sequence, numbers] : all) ASSERT_EQ(numbers_in(sequence), numbers);
}

}  // namespace
}  // namespace narrowcast
