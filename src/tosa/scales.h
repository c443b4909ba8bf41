#pragma once

#include <filesystem>

#include "ir/module.h"

// What an integer graph's codes stand for. TOSA has no place for that, so it is a file beside it.
namespace narrowcast::tosa {

struct Scales {
  /// real = (code - zero_point) * scale.
  struct Edge {
    std::string name;
    DType dtype = DType::kI8;
    float scale = 1;
    int32_t zero_point = 0;
  };

  /// A tensor inside the graph that holds one of the original model's.
  struct Inner {
    std::string name;
    /// The original's name and shape, with its axes in the order in which the graph has them.
    std::string original;
    Shape shape;
    Dims order;
    /// One, or one for each innermost channel.
    std::vector<float> scales;
    int32_t zero_point = 0;
  };

  std::vector<Edge> inputs;
  std::vector<Edge> outputs;
  std::vector<Inner> tensors;
  /// Of the graph's file, so that the scales of an earlier conversion are not taken for its own.
  uint32_t graph_crc32 = 0;
};

/// "kws.scales.json" for "kws.tosa".
std::filesystem::path scales_beside(std::filesystem::path graph);

uint32_t crc32_of(std::string_view bytes);

std::string to_json(const Scales& scales);
Scales parse_scales(std::string_view json);

/// `graph` with real inputs, in the types that the `originals` of those names have, and fp32
/// outputs. Each of the inner tensors also passes through its real form, which changes no bit, and
/// has the original's name there.
ir::Module with_real_values(ir::Module graph, const Scales& scales,
                            std::span<const Port> originals);

}  // namespace narrowcast::tosa
