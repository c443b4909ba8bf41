#include "base/order.h"

#include <queue>

#include "base/errors.h"

namespace narrowcast {

std::vector<int> dependency_order(const std::vector<std::vector<int>>& needs,
                                  FunctionRef<std::string(int)> describe) {
  const int count = static_cast<int>(needs.size());
  std::vector<std::vector<int>> readers(count);
  std::vector<size_t> waiting(count);
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int index = 0; index < count; ++index) {
    for (const int producer : needs[index]) readers[producer].push_back(index);
    waiting[index] = needs[index].size();
    if (waiting[index] == 0) ready.push(index);
  }
  std::vector<int> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const int reader : readers[order.back()]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  for (int index = 0; index < count; ++index) {
    if (waiting[index] > 0) fail("{} depends on a cycle of nodes", describe(index));
  }
  return order;
}

}  // namespace narrowcast
