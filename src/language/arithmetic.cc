#include "language/arithmetic.h"

#include "base/errors.h"

namespace narrowcast::language {
namespace {

// A property of the file. Its first value is what a file without it means.
template <class T, size_t Count>
struct Property {
  std::string_view key;
  std::pair<std::string_view, T> values[Count];

  T read(const ir::Metadata& metadata) const {
    for (const auto& [name, text] : metadata.properties) {
      if (name != key) continue;
      for (const auto& [spelling, value] : values) {
        if (spelling == text) return value;
      }
      fail("its property {} cannot be {}", key, in_quotes(text));
    }
    return values[0].second;
  }

  void write(T chosen, ir::Metadata& metadata) const {
    std::erase_if(metadata.properties, [&](const auto& entry) { return entry.first == key; });
    for (const auto& [spelling, value] : values) {
      if (value == chosen) metadata.properties.emplace_back(key, spelling);
    }
  }
};

constexpr Property<bool, 2> kActivations{"narrowcast.activations",
                                         {{"fp32", false}, {"int8", true}}};
constexpr Property<DType, 3> kCache{
    "narrowcast.cache", {{"fp32", DType::kF32}, {"fp16", DType::kF16}, {"int8", DType::kI8}}};
constexpr Property<int, 4> kScreen{"narrowcast.screen",
                                   {{"none", 0}, {"int2", 2}, {"int3", 3}, {"int4", 4}}};

}  // namespace

bool Arithmetic::is_recorded_in(const ir::Metadata& metadata) {
  return std::ranges::any_of(metadata.properties,
                             [](const auto& entry) { return entry.first == kActivations.key; });
}

Arithmetic Arithmetic::read(const ir::Metadata& metadata) {
  return {kActivations.read(metadata), kCache.read(metadata), kScreen.read(metadata)};
}

void Arithmetic::write(ir::Metadata& metadata) const {
  kActivations.write(rounds_rows, metadata);
  kCache.write(cache, metadata);
  kScreen.write(screen_bits, metadata);
}

}  // namespace narrowcast::language
