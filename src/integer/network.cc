#include "integer/network.h"

namespace narrowcast::integer {
namespace {

template <class Edge>
BufferId buffer_at(const std::vector<Layer>& layers, size_t port) {
  const auto is_it = [&](const Layer& layer) {
    return layer.as<Edge>() && layer.as<Edge>()->port == port;
  };
  return std::ranges::find_if(layers, is_it)->output;
}

}  // namespace

const Window* Layer::window() const {
  if (const auto* convolution = as<Convolution>()) return &convolution->window;
  return as<Pool>() ? &as<Pool>()->window : nullptr;
}

bool Layer::moves() const {
  return as<Output>() || as<Transpose>() || as<Slice>() || as<Concat>() || as<Stack>() ||
         as<Assign>() || (as<Pool>() && as<Pool>()->takes_largest);
}

size_t Network::end_of_loop(size_t layer) const {
  size_t end = layer + 1;
  while (layers[layer].loop && end < layers.size() && layers[end].loop == layers[layer].loop) ++end;
  return end;
}

BufferId Network::buffer_of_input(size_t port) const { return buffer_at<Input>(layers, port); }

BufferId Network::buffer_of_output(size_t port) const { return buffer_at<Output>(layers, port); }

int64_t Network::multiply_adds(const Layer& layer) const {
  const auto* convolution = layer.as<Convolution>();
  if (!convolution) return 0;
  return buffers[layer.output].size() * convolution->depth() *
         (layer.loop ? rounds[*layer.loop] : 1);
}

int64_t Network::multiply_adds() const {
  int64_t total = 0;
  for (const Layer& layer : layers) total += multiply_adds(layer);
  return total;
}

void remove_dead_layers(Network& network) {
  std::vector<bool> is_read(network.buffers.size());
  const auto is_dead = [&](const Layer& layer) {
    return !is_read[layer.output] && !layer.as<Input>() && !layer.as<Output>();
  };
  // A loop reads what its later layers write, so one pass is not enough.
  for (std::vector<bool> before; before != is_read;) {
    before = is_read;
    for (size_t i = network.layers.size(); i-- > 0;) {
      if (is_dead(network.layers[i])) continue;
      for (const BufferId input : network.layers[i].inputs) is_read[input] = true;
    }
  }
  std::erase_if(network.layers, is_dead);
}

}  // namespace narrowcast::integer
