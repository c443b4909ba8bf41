#include "targets/c/arena.h"

#include <numeric>

#include "base/arithmetic.h"

namespace narrowcast::targets::c {
namespace {

// Bytes that must stay where they are from one band to another.
struct Block {
  Life life;
  int64_t bytes = 0;
  int64_t offset = 0;
};

// Each block in turn takes the lowest place that is free for its whole life. Returns the top.
int64_t place_in_order(std::vector<Block>& blocks, const std::vector<size_t>& order) {
  int64_t top = 0;
  for (size_t done = 0; done < order.size(); ++done) {
    Block& block = blocks[order[done]];
    std::vector<std::pair<int64_t, int64_t>> taken;
    for (const size_t index : std::span(order).first(done)) {
      const Block& other = blocks[index];
      if (other.life.first <= block.life.last && block.life.first <= other.life.last)
        taken.emplace_back(other.offset, other.offset + other.bytes);
    }
    std::ranges::sort(taken);
    block.offset = 0;
    for (const auto& [start, end] : taken) {
      if (start < block.offset + block.bytes) block.offset = std::max(block.offset, end);
    }
    top = std::max(top, block.offset + block.bytes);
  }
  return top;
}

// No order is best for all networks, so it tries three.
int64_t place(std::vector<Block>& blocks) {
  constexpr int64_t (*kPriorities[])(const Block&) = {
      [](const Block& block) { return block.bytes; },
      [](const Block& block) {
        return block.bytes * static_cast<int64_t>(block.life.last - block.life.first + 1);
      },
      [](const Block& block) { return static_cast<int64_t>(block.life.last); }};
  std::pair<int64_t, std::vector<size_t>> best{INT64_MAX, {}};
  for (const auto priority : kPriorities) {
    std::vector<size_t> order(blocks.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater{}, [&](size_t i) { return priority(blocks[i]); });
    best = std::min(best, {place_in_order(blocks, order), order});
  }
  return place_in_order(blocks, best.second);
}

}  // namespace

Arena plan_arena(const Network& network, const Schedule& schedule) {
  constexpr int64_t kAlignment = 4;
  // Kernels read whole quads, and so up to three codes past a line. Those meet weights of zero.
  constexpr int64_t kOverrun = 8;
  const size_t bands = schedule.bands.size();
  std::vector band_of(network.layers.size(), bands);
  std::vector<Block> blocks;
  for (size_t band = 0; band < bands; ++band) {
    for (const Step& step : schedule.bands[band].steps) band_of[step.layer] = band;
    blocks.push_back({{band, band}, round_up(schedule.bands[band].scratch_bytes, kAlignment)});
  }
  std::map<BufferId, size_t> block_of;
  for (size_t i = 0; i < network.layers.size() && band_of[i] < bands; ++i) {
    const BufferId id = network.layers[i].output;
    const Life life{band_of[schedule.lives[id].first], band_of[schedule.lives[id].last]};
    if (const std::optional<BufferId> operand = schedule.bands[band_of[i]].overwritten) {
      block_of[id] = block_of.at(*operand);
      blocks[block_of[id]].life.last = life.last;
    } else if (block_of.try_emplace(id, blocks.size()).second) {
      blocks.push_back({life, round_up(schedule.bytes[id], kAlignment)});
    }
  }
  Arena arena{
      std::vector<int64_t>(network.buffers.size()), {}, round_up(place(blocks) + kOverrun, 8)};
  for (const auto& [id, block] : block_of) arena.offsets[id] = blocks[block].offset;
  for (const Block& block : std::span(blocks).first(bands))
    arena.scratch_offsets.push_back(block.offset);
  return arena;
}

}  // namespace narrowcast::targets::c
