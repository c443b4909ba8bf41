#include "targets/c/schedule.h"

#include "base/arithmetic.h"
#include "tensor/views.h"

namespace narrowcast::targets::c {
namespace {

using integer::Arithmetic;
using integer::Convolution;

constexpr size_t kLongestBand = 24;

bool is_broadcast(const Layer& layer, size_t operand) {
  const auto* arithmetic = layer.as<Arithmetic>();
  return arithmetic && operand == 1 && arithmetic->is_broadcast();
}

// Zero if it cannot make its result a line at a time.
int64_t lines_made_by(const Network& network, const Layer& layer) {
  if (const Window* window = layer.window()) return window->output[0];
  if (!layer.as<integer::Input>() && !layer.as<Arithmetic>() && !layer.as<integer::Table>())
    return 0;
  const integer::Buffer& result = network.buffers[layer.output];
  const Shape sizes = permuted(result.shape, result.order);
  const auto* outermost = std::ranges::find_if(sizes, [](int64_t size) { return size > 1; });
  return outermost != sizes.end() && *outermost < result.size() ? *outermost : 1;
}

// A buffer that enters or leaves a loop lives through all its rounds.
std::vector<Life> find_lives(const Network& network) {
  std::vector<Life> lives(network.buffers.size());
  for (size_t i = 0; i < network.layers.size(); ++i) {
    const Layer& layer = network.layers[i];
    lives[layer.output].first = std::min(lives[layer.output].first, i);
    lives[layer.output].last = i;
    for (const BufferId input : layer.inputs) lives[input].last = i;
  }
  for (size_t first = 0; first < network.layers.size(); first = network.end_of_loop(first)) {
    const size_t last = network.end_of_loop(first) - 1;
    for (Life& life : lives) {
      if (life.first < first && life.last >= first) life.last = std::max(life.last, last);
      if (life.first <= last && life.last > last) life.first = std::min(life.first, first);
    }
  }
  return lives;
}

class Scheduler {
 public:
  Scheduler(const Network& network, const std::vector<Codes>& codes)
      : network_(network), codes_(codes), lives_(find_lives(network)) {}

  Schedule run() const {
    const size_t count = network_.layers.size() - network_.outputs.size();
    // By the layer that they end before.
    std::vector<std::vector<std::pair<Band, int64_t>>> options(count + 1);
    for (size_t first = 0; first < count; ++first) {
      const Band single = alone(first);
      options[first + 1].emplace_back(single, peak_of(single));
      Band band;
      for (size_t next = first; next < std::min(count, first + kLongestBand) && extend(band, next);
           ++next) {
        if (next > first) options[next + 1].emplace_back(band, peak_of(band));
      }
    }
    std::vector<int64_t> peaks(count + 1, INT64_MAX);
    peaks[0] = 0;
    for (size_t end = 1; end <= count; ++end) {
      for (const auto& [band, peak] : options[end])
        peaks[end] = std::min(peaks[end], std::max(peaks[band.steps[0].layer], peak));
    }
    // Turns cost a little time, so within that peak as few layers as possible take them.
    std::vector<std::pair<size_t, const Band*>> best(count + 1, {SIZE_MAX / 2, nullptr});
    best[0].first = 0;
    for (size_t end = 1; end <= count; ++end) {
      for (const auto& [band, peak] : options[end]) {
        const size_t turns = best[band.steps[0].layer].first + band.steps.size() - 1;
        if (peak <= peaks[count] && turns < best[end].first) best[end] = {turns, &band};
      }
    }
    Schedule schedule{.lives = lives_};
    for (size_t end = count; end > 0; end = schedule.bands.back().steps[0].layer)
      schedule.bands.push_back(*best[end].second);
    std::ranges::reverse(schedule.bands);
    for (BufferId id = 0; id < lives_.size(); ++id) schedule.bytes.push_back(whole_bytes(id));
    for (const Band& band : schedule.bands) {
      for (const auto& [id, lines] : band.rings) schedule.bytes[id] = bytes_in(band, id);
    }
    return schedule;
  }

 private:
  int64_t whole_bytes(BufferId id) const {
    return lives_[id].first == SIZE_MAX ? 0 : network_.buffers[id].size() * codes_[id].bits / 8;
  }

  int64_t bytes_in(const Band& band, BufferId id) const {
    const auto ring = band.rings.find(id);
    return ring == band.rings.end() ? whole_bytes(id)
                                    : whole_bytes(id) / writer_of(band, id)->lines * ring->second;
  }

  const Step* writer_of(const Band& band, BufferId id) const {
    const auto found = std::ranges::find(
        band.steps, id, [this](const Step& step) { return network_.layers[step.layer].output; });
    return found == band.steps.end() ? nullptr : &*found;
  }

  int64_t peak_of(const Band& band) const {
    int64_t total = band.scratch_bytes;
    for (BufferId id = 0; id < lives_.size(); ++id) {
      if (lives_[id].first <= band.steps.back().layer && lives_[id].last >= band.steps[0].layer)
        total += bytes_in(band, id);
    }
    return total -
           (band.overwritten ? whole_bytes(network_.layers[band.steps[0].layer].output) : 0);
  }

  int64_t scratch_for(const Layer& layer, int64_t width) const {
    const auto* convolution = layer.as<Convolution>();
    if (!convolution) return 0;
    if (convolution->is_depthwise) return convolution->channels * codes_[layer.inputs[0]].bits / 8;
    const int64_t run = taps_in_run(*convolution);
    const int64_t column = convolution->window.kernel.elements() / run *
                           round_up(run * convolution->input_channels, 4);
    return std::min<int64_t>(width, 2) * column * 2;
  }

  Band alone(size_t index) const {
    const Layer& layer = network_.layers[index];
    const auto* convolution = layer.as<Convolution>();
    const bool is_pointwise = convolution && convolution->is_pointwise();
    const Window* window = layer.window();
    Band band{{{index, window && !is_pointwise ? window->output[0] : 1}}};
    if (window)
      band.scratch_bytes = scratch_for(layer, window->output.elements() / band.steps[0].lines);
    const auto* softmax = layer.as<integer::Softmax>();
    if (softmax) band.steps[0].lines = network_.buffers[layer.output].size() / softmax->length;
    if (!is_pointwise && !softmax && !layer.as<Arithmetic>() && !layer.as<integer::Table>())
      return band;
    for (size_t i = 0; i < layer.inputs.size(); ++i) {
      const Life& life = lives_[layer.inputs[i]];
      const bool is_free = life.first < index && life.last == index &&
                           (!layer.loop || network_.end_of_loop(index) > index + 1);
      if (is_free && !is_broadcast(layer, i) &&
          whole_bytes(layer.inputs[i]) >= whole_bytes(layer.output))
        band.overwritten = layer.inputs[i];
    }
    return band;
  }

  // Adds a layer as soon after its operands' writers as the lines that it reads allow.
  bool extend(Band& band, size_t index) const {
    const Layer& layer = network_.layers[index];
    const Window* window = layer.window();
    Step step{index, lines_made_by(network_, layer), 0};
    if (step.lines == 0 || layer.loop) return false;
    for (size_t i = 0; i < layer.inputs.size(); ++i) {
      const Step* writer = writer_of(band, layer.inputs[i]);
      if (!writer) continue;
      const int64_t period = writer->period * (window ? window->strides[0] : 1);
      if (is_broadcast(layer, i) || writer->lines != (window ? window->input[0] : step.lines) ||
          (step.period != 0 && step.period != period)) {
        return false;
      }
      const int64_t ahead =
          window ? std::max<int64_t>(window->reach(0) - 1 - window->before[0], 0) : 0;
      step.period = period;
      step.lag = std::max(step.lag, writer->lag + (ahead * writer->period));
    }
    if (step.period == 0)
      step.period = band.steps.empty() ? 1 : divide_up(band.steps[0].lines, step.lines);
    band.steps.push_back(step);
    if (window)
      band.scratch_bytes = std::max(band.scratch_bytes, scratch_for(layer, window->output[1]));
    for (const BufferId input : layer.inputs) {
      if (lives_[input].last == index && writer_of(band, input)) add_ring(band, input);
    }
    return true;
  }

  // From the oldest line that a reader needs to the newest that has been written by then.
  void add_ring(Band& band, BufferId id) const {
    const Step& writer = *writer_of(band, id);
    int64_t lines = 0;
    for (const Step& step : band.steps) {
      const Layer& reader = network_.layers[step.layer];
      if (std::ranges::count(reader.inputs, id) == 0) continue;
      const Window* window = reader.window();
      lines = std::max(
          lines, ((step.lag - writer.lag) / writer.period) + (window ? window->before[0] : 0) + 1);
    }
    if (lines < writer.lines) band.rings[id] = lines;
  }

  const Network& network_;
  const std::vector<Codes>& codes_;
  const std::vector<Life> lives_;
};

}  // namespace

int64_t Band::ticks() const {
  int64_t last = 0;
  for (const Step& step : steps) last = std::max(last, ((step.lines - 1) * step.period) + step.lag);
  return last + 1;
}

// Whole quads waste nothing tap by tap, and then no run is only partly padding.
int64_t taps_in_run(const Convolution& convolution) {
  const bool is_apart = convolution.input_channels % 4 == 0 || convolution.window.dilations[1] > 1;
  return is_apart ? 1 : convolution.window.kernel[1];
}

Schedule make_schedule(const Network& network, const std::vector<Codes>& codes) {
  return Scheduler(network, codes).run();
}

}  // namespace narrowcast::targets::c
