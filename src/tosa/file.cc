#include "tosa/file.h"

#include <fmt/format.h>

#include "base/errors.h"
#include "ops/tosa/tosa.h"
#include "tosa/import.h"
#include "tosa/schema_generated.h"

// The library limits only how many tables it visits, so one long list of names that many operators
// share would take quadratic time to verify. This counts each name as a table.
template <>
// NOLINTNEXTLINE(readability-identifier-naming): the name is the library's.
inline bool flatbuffers::SizeVerifier::VerifyVectorOfStrings(
    const Vector<Offset<String>>* const vec) const {
  auto& self = const_cast<SizeVerifier&>(*this);
  return !vec || std::all_of(vec->begin(), vec->end(), [&](const String* name) {
    return self.VerifyComplexity() && self.EndTable() && VerifyString(name);
  });
}

namespace narrowcast::tosa {
namespace {

template <class T>
using Vector = flatbuffers::Vector<T>;
template <class T>
using List = Vector<flatbuffers::Offset<T>>;

static_assert(static_cast<int>(Element::kE5M2) == static_cast<int>(schema::Element::MAX));
static_assert(ops::tosa::kIgnoreNans == static_cast<int>(schema::NanMode::Ignore));
static_assert(ops::tosa::kBilinear == static_cast<int>(schema::ResizeMode::Bilinear));
static_assert(ops::tosa::kInexactRound == static_cast<int>(schema::RoundingMode::Inexact));
static_assert(ops::tosa::kDoubleRound == static_cast<int>(schema::RoundingMode::Double));

// Verifies a buffer and reads its blocks. Parts of a FlatBuffer may be shared, so a small file
// could describe a huge graph. All that is read therefore counts against a multiple of the file's
// size.
class FileReader {
 public:
  explicit FileReader(std::string_view bytes)
      : bytes_(bytes), allowance_((16 * bytes.size()) + (1 << 20)) {}

  // Before 1.0 the tables had other layouts, so the version is verified and read by itself.
  std::string read_version() const {
    flatbuffers::SizeVerifier checker = verifier();
    expect_sound(checker.VerifyBuffer<schema::Header>());
    const schema::Version& version =
        *flatbuffers::GetRoot<schema::Header>(bytes_.data())->version();
    std::string name = fmt::format("{}.{}.{}{}", version.major_number(), version.minor_number(),
                                   version.patch_number(), version.is_draft() ? " draft" : "");
    if (version.major_number() != 1) fail("TOSA {} is not supported; expected 1.0 or 1.1", name);
    return name;
  }

  std::vector<Block> read_blocks() {
    flatbuffers::SizeVerifier checker = verifier();
    expect_sound(schema::VerifyGraphBuffer(checker));
    std::vector<Block> blocks;
    for (const schema::Region* region : items(schema::GetGraph(bytes_.data())->regions())) {
      for (const schema::Block* block : items(region->blocks())) {
        blocks.push_back(read_block(*block, text(region->name())));
      }
    }
    return blocks;
  }

 private:
  static void expect_sound(bool verified) {
    if (!verified) fail("this TOSA file is truncated or damaged");
  }

  flatbuffers::SizeVerifier verifier() const {
    const size_t most_parts =
        std::min<size_t>(allowance_ / sizeof(flatbuffers::uoffset_t), INT32_MAX);
    // Weights may follow the buffer proper, which ends within 2 GB.
    return flatbuffers::SizeVerifier(
        reinterpret_cast<const uint8_t*>(bytes_.data()),
        std::min<size_t>(bytes_.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1),
        {.max_tables = static_cast<flatbuffers::uoffset_t>(most_parts)});
  }

  void spend(size_t bytes) {
    if (bytes > allowance_)
      fail("this TOSA file describes far more than it holds, so it is damaged");
    allowance_ -= bytes;
  }

  // The elements of a vector, which are none if it is absent.
  template <class T, class Item = Vector<T>::return_type>
  std::vector<Item> items(const Vector<T>* vector) {
    if (!vector) return {};
    spend(vector->size() * sizeof(T));
    return {vector->begin(), vector->end()};
  }

  template <class Byte>
  std::string_view text(const Vector<Byte>* vector) {
    if (!vector) return {};
    spend(vector->size());
    return {reinterpret_cast<const char*>(vector->Data()), vector->size()};
  }

  ir::Ints integers(const Vector<int32_t>* vector) { return items<int32_t, int64_t>(vector); }

  Names names(const List<flatbuffers::String>* list) {
    Names found;
    for (const flatbuffers::String* name : items(list)) found.push_back(text(name));
    return found;
  }

  // One attribute for each field that the schema gives the table.
  ir::Attributes read_attributes(const flatbuffers::Table& table,
                                 const flatbuffers::TypeTable& type) {
    ir::Attributes attributes;
    for (size_t i = 0; i < type.num_elems; ++i) {
      const flatbuffers::TypeCode code = type.type_codes[i];
      const flatbuffers::voffset_t field = flatbuffers::FieldIndexToOffset(i);
      const char* name = type.names[i];
      if (code.base_type == flatbuffers::ET_STRING || code.base_type == flatbuffers::ET_UCHAR) {
        attributes.set(name, std::string(text(table.GetPointer<const Vector<char>*>(field))));
      } else if (code.is_repeating) {
        attributes.set(name, integers(table.GetPointer<const Vector<int32_t>*>(field)));
      } else if (code.base_type == flatbuffers::ET_BOOL) {
        attributes.set(name, int64_t{table.GetField<uint8_t>(field, 0) != 0});
      } else {
        attributes.set(name, int64_t{table.GetField<int32_t>(field, 0)});
      }
    }
    return attributes;
  }

  Operator read_operator(const schema::Operator& entry) {
    Operator read{.inputs = names(entry.inputs()), .outputs = names(entry.outputs())};
    const std::string node = "node " + in_quotes(read.outputs.empty() ? "" : read.outputs[0]);
    const flatbuffers::TypeTable& operators = *schema::AttributesTypeTable();
    const uint32_t number = entry.number();
    const std::optional<Op> op = number < operators.num_elems
                                     ? ir::find_op(ir::Domain::kTosa, operators.names[number])
                                     : std::nullopt;
    if (!op)
      fail("{}: operator {} is not one of the {} of TOSA 1.0", node, number,
           operators.num_elems - 1);
    read.op = *op;
    read.origin = fmt::format("{} ({})", node, name_of(read.op));

    const flatbuffers::TypeTable& type =
        *operators.type_refs[operators.type_codes[number].sequence_ref]();
    if (entry.attributes() && static_cast<uint32_t>(entry.attributes_type()) == number) {
      read.attributes =
          read_attributes(*static_cast<const flatbuffers::Table*>(entry.attributes()), type);
    } else if (type.num_elems > 0 && read.op != Op::TosaCAST) {  // CAST has had one only since 1.1.
      fail("{}: its attributes are missing, or are another operator's", read.origin);
    }
    return read;
  }

  std::string_view data_of(const schema::Tensor& tensor) {
    const uint64_t offset = tensor.data_offset();
    const uint64_t size = tensor.data_size();
    if (offset <= 1) return text(tensor.data());
    if (offset > bytes_.size() || size > bytes_.size() - offset) {
      fail("its {} bytes at offset {} lie outside the file, which is truncated", size, offset);
    }
    spend(size);
    return bytes_.substr(offset, size);
  }

  static Declaration with_data(Declaration read, std::string_view data) {
    if (read.shape.elements() == 0 || !data.empty())
      read.data = read_elements(read.element, read.shape, data);
    return read;
  }

  Declaration read_declaration(const schema::Tensor& tensor) {
    constexpr int64_t kHighestRank = 6;
    const Element element = element_numbered(static_cast<int64_t>(tensor.element()));
    if (tensor.block_scale() != schema::Element::None) fail("block scales are not in TOSA 1.0");
    const ir::Ints sizes = integers(tensor.shape());
    if (tensor.is_unranked() || std::ranges::count(sizes, kDynamic) > 0) {
      fail("its shape is dynamic; expected the static shapes of TOSA 1.0");
    }
    if (std::ssize(sizes) > kHighestRank) {
      fail("its rank is {}; expected at most {}", sizes.size(), kHighestRank);
    }
    for (const int64_t size : sizes) {
      if (size < (element == Element::kShape ? 0 : 1)) fail("a size cannot be {}", size);
    }
    return with_data({element, {sizes.begin(), sizes.end()}, {}, tensor.is_variable()},
                     data_of(tensor));
  }

  Declaration read_declaration(const schema::Shape& shape) {
    return with_data({Element::kShape, {shape.rank()}}, text(shape.data()));
  }

  Block read_block(const schema::Block& entry, std::string_view region) {
    Block block{.region = region,
                .name = text(entry.name()),
                .inputs = names(entry.inputs()),
                .outputs = names(entry.outputs())};
    for (const schema::Operator* op : items(entry.operators()))
      block.operators.push_back(read_operator(*op));
    const auto declare = [&](const auto* tensor) {
      const std::string_view name = text(tensor->name());
      with_context("tensor " + in_quotes(name), [&] {
        if (!block.tensors.emplace(name, read_declaration(*tensor)).second)
          fail("it is declared twice");
      });
    };
    std::ranges::for_each(items(entry.tensors()), declare);
    std::ranges::for_each(items(entry.shapes()), declare);
    return block;
  }

  std::string_view bytes_;
  size_t allowance_;
};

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
  FileReader reader(bytes);
  return {reader.read_version(), reader.read_blocks()};
}

}  // namespace narrowcast::tosa
