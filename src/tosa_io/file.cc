#include "tosa_io/file.h"

#include <fmt/format.h>

#include "base/errors.h"
#include "tosa_io/flat_table.h"
#include "tosa_io/signatures.h"
#include "tosa_io/tosa_io.h"

namespace narrowcast::tosa_io {
namespace {

constexpr int64_t kHighestRank = 6;

// The fields of each table of the file format, in order.
struct GraphField {
  enum : uint8_t { kVersion, kRegions };
};
struct VersionField {
  enum : uint8_t { kMajor, kMinor, kPatch, kDraft };
};
struct RegionField {
  enum : uint8_t { kName, kBlocks };
};
struct BlockField {
  enum : uint8_t { kName, kOperators, kTensors, kInputs, kOutputs, kShapes };
};
struct OperatorField {
  enum : uint8_t { kOp, kAttributeType, kAttribute, kInputs, kOutputs };
};
struct ShapeField {
  enum : uint8_t { kName, kRank, kData };
};
struct TensorField {
  enum : uint8_t {
    kName,
    kShape,
    kType,
    kData,
    kVariable,
    kUnranked,
    kVariableName,
    kOffset,
    kSize,
    kScaleType
  };
};

ir::Attribute read_attribute(const FlatTable& table, int field, char kind) {
  if (kind == 'v') return table.integers(field);
  if (kind == 's') return std::string(table.bytes(field));
  return kind == 'b' ? int64_t{table.flag(field)} : int64_t{table.scalar<int32_t>(field)};
}

Operator read_operator(const FlatTable& table) {
  constexpr auto kFirst = static_cast<uint32_t>(Op::TosaARGMAX);
  constexpr uint32_t kCount = static_cast<uint32_t>(Op::TosaCONST_SHAPE) - kFirst + 1;
  Operator read{.inputs = table.strings(OperatorField::kInputs),
                .outputs = table.strings(OperatorField::kOutputs)};
  const std::string node = "node " + in_quotes(read.outputs.empty() ? "" : read.outputs[0]);
  const auto number = table.scalar<uint32_t>(OperatorField::kOp);
  if (number < 1 || number > kCount) {
    fail("{}: operator {} is not one of the {} of TOSA 1.0", node, number, kCount);
  }
  read.op = static_cast<Op>(kFirst + number - 1);
  read.origin = fmt::format("{} ({})", node, name_of(read.op));

  const Names fields = attribute_fields(read.op);
  const FlatTable attributes = table.table(OperatorField::kAttribute);
  const bool given = attributes && table.scalar<uint8_t>(OperatorField::kAttributeType) == number;
  // CAST has had one only since 1.1.
  if (!given && !fields.empty() && read.op != Op::TosaCAST) {
    fail("{}: its attributes are missing, or are another operator's", read.origin);
  }
  for (int field = 0; given && field < std::ssize(fields); ++field) {
    read.attributes.set(fields[field].substr(2),
                        read_attribute(attributes, field, fields[field][0]));
  }
  return read;
}

Declaration read_tensor(const FlatTable& table, FlatBuffer& buffer) {
  const Element element = element_numbered(table.scalar<uint32_t>(TensorField::kType));
  if (table.scalar<uint32_t>(TensorField::kScaleType) != 0)
    fail("block scales are not in TOSA 1.0");
  const ir::Ints sizes = table.integers(TensorField::kShape);
  if (table.flag(TensorField::kUnranked) || std::ranges::count(sizes, kDynamic) > 0) {
    fail("its shape is dynamic; expected the static shapes of TOSA 1.0");
  }
  if (std::ssize(sizes) > kHighestRank) {
    fail("its rank is {}; expected at most {}", sizes.size(), kHighestRank);
  }
  for (const int64_t size : sizes) {
    if (size < (element == Element::kShape ? 0 : 1)) fail("a size cannot be {}", size);
  }
  Declaration read{element, {sizes.begin(), sizes.end()}, {}, table.flag(TensorField::kVariable)};
  const auto offset = table.scalar<uint64_t>(TensorField::kOffset);
  const std::string_view data =
      offset > 1 ? buffer.range(offset, table.scalar<uint64_t>(TensorField::kSize))
                 : table.bytes(TensorField::kData);
  if (read.shape.elements() == 0 || !data.empty())
    read.data = read_elements(element, read.shape, data);
  return read;
}

Declaration read_shape(const FlatTable& table) {
  Declaration read{Element::kShape, {table.scalar<uint32_t>(ShapeField::kRank)}};
  const std::string_view data = table.bytes(ShapeField::kData);
  if (read.shape.elements() == 0 || !data.empty())
    read.data = read_elements(read.element, read.shape, data);
  return read;
}

Block read_block(const FlatTable& table, std::string_view region, FlatBuffer& buffer) {
  Block block{.region = region,
              .name = table.bytes(BlockField::kName),
              .inputs = table.strings(BlockField::kInputs),
              .outputs = table.strings(BlockField::kOutputs)};
  for (const FlatTable& entry : table.tables(BlockField::kOperators)) {
    block.operators.push_back(read_operator(entry));
  }
  for (const int field : {BlockField::kTensors, BlockField::kShapes}) {
    for (const FlatTable& entry : table.tables(field)) {
      const std::string_view name = entry.bytes(TensorField::kName);
      with_context("tensor " + in_quotes(name), [&] {
        Declaration read =
            field == BlockField::kShapes ? read_shape(entry) : read_tensor(entry, buffer);
        if (!block.tensors.emplace(name, std::move(read)).second) fail("it is declared twice");
      });
    }
  }
  return block;
}

}  // namespace

bool is_tosa(std::string_view bytes) { return bytes.size() >= 8 && bytes.substr(4, 4) == "TOSA"; }

const Block& File::find_block(std::string_view region, std::string_view name) const {
  auto found = std::ranges::find_if(
      blocks, [&](const Block& block) { return block.region == region && block.name == name; });
  if (found == blocks.end()) found = std::ranges::find(blocks, name, &Block::region);
  if (found == blocks.end()) fail("there is no block or region {}", in_quotes(name));
  return *found;
}

File read_file(std::string_view bytes) {
  if (!is_tosa(bytes)) fail("expected a TOSA FlatBuffer, but this is another kind of file");
  FlatBuffer buffer(bytes);
  const FlatTable graph = FlatTable::root(buffer);
  const FlatTable version = graph.table(GraphField::kVersion);
  const auto major = version.scalar<int32_t>(VersionField::kMajor, -1);
  File file{fmt::format("{}.{}.{}{}", major, version.scalar<int32_t>(VersionField::kMinor, -1),
                        version.scalar<int32_t>(VersionField::kPatch, -1),
                        version.flag(VersionField::kDraft, true) ? " draft" : "")};
  // Before 1.0 the operators had other numbers and operands.
  if (major != 1) fail("TOSA {} is not supported; expected 1.0 or 1.1", file.version);
  for (const FlatTable& region : graph.tables(GraphField::kRegions)) {
    for (const FlatTable& block : region.tables(RegionField::kBlocks)) {
      file.blocks.push_back(read_block(block, region.bytes(RegionField::kName), buffer));
    }
  }
  return file;
}

}  // namespace narrowcast::tosa_io
