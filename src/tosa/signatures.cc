#include "tosa/signatures.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/errors.h"

namespace narrowcast::tosa {
namespace {

// Each operand and result is a letter for its type, and perhaps a sign for its shape.
//   T, U, V   the first, second and third type of one row of `types`
//   b c i s   bool, i8, i32 and shape
//   0 to 9    that rank               =  the rank of the first operand     +  any rank but zero
//   u         the shape [1]           z  the same, for an offset
// Rows are parted by commas, and a bar gives a choice. An acc_type is the last type of the row.
struct Signature {
  Op op;
  std::string_view operands;
  std::string_view results;
  std::string_view types;
};

constexpr std::string_view kFloats = "fp16|bf16|fp32";
constexpr std::string_view kIntegers = "i8|i16|i32";
constexpr std::string_view kArithmetic = "i32|fp16|bf16|fp32";
constexpr std::string_view kNumbers = "i8|i16|i32|fp16|bf16|fp32";
constexpr std::string_view kPooled = "i8|i16|fp16|bf16|fp32|fp8e4m3|fp8e5m2";
constexpr std::string_view kData = "bool|i8|i16|i32|fp16|bf16|fp32|fp8e4m3|fp8e5m2";
constexpr std::string_view kAll = "bool|i4|i8|i16|i32|i48|fp16|bf16|fp32|fp8e4m3|fp8e5m2";
constexpr std::string_view kConvolved =
    "i8 i8|i4 i32 i32,i16 i8 i48 i48,fp16 fp16 fp16 fp16|fp32,bf16 bf16 bf16 fp32,"
    "fp32 fp32 fp32 fp32,fp8e4m3 fp8e4m3 fp16 fp16,fp8e5m2 fp8e5m2 fp16 fp16";
constexpr std::string_view kCasts =
    "bool i8|i16|i32|fp32,i8 bool|i16|i32|fp16|bf16|fp32,i16 bool|i8|i32|fp16|bf16|fp32,"
    "i32 bool|i8|i16|fp16|bf16|fp32,fp16|bf16 i8|i16|i32|fp32|fp8e4m3|fp8e5m2,"
    "fp32 bool|i8|i16|i32|fp16|bf16|fp8e4m3|fp8e5m2,fp8e4m3|fp8e5m2 fp16|bf16|fp32";

// clang-format off
constexpr Signature kSignatures[] = {
    {Op::TosaARGMAX, "T+", "i", kPooled},
    {Op::TosaAVG_POOL2D, "T4 Tz Tz", "T", "i8|i16 i32,fp16|fp8e4m3|fp8e5m2 fp16,fp16|bf16|fp32 fp32"},
    {Op::TosaCONV2D, "T4 U4 V1 Tz Uz", "V4", kConvolved},
    {Op::TosaCONV3D, "T5 U5 V1 Tz Uz", "V5", kConvolved},
    {Op::TosaDEPTHWISE_CONV2D, "T4 U4 V1 Tz Uz", "V4", kConvolved},
    {Op::TosaFFT2D, "T3 T3", "T T", "fp32"},
    {Op::TosaMATMUL, "T3 T3 Tz Tz", "U",
     "i8 i32,i16 i48,fp16|fp8e4m3|fp8e5m2 fp16,fp16|bf16|fp32 fp32"},
    {Op::TosaMAX_POOL2D, "T4", "T", kPooled},
    {Op::TosaRFFT2D, "T3", "T T", "fp32"},
    {Op::TosaTRANSPOSE_CONV2D, "T4 U4 V1 Tz Uz", "V4", kConvolved},
    {Op::TosaCLAMP, "T", "T", "i8|i16|fp16|bf16|fp32"},
    {Op::TosaERF, "T", "T", kFloats},
    {Op::TosaSIGMOID, "T", "T", kFloats},
    {Op::TosaTANH, "T", "T", kFloats},
    {Op::TosaADD, "T T=", "T", kArithmetic},
    {Op::TosaARITHMETIC_RIGHT_SHIFT, "T T=", "T", kIntegers},
    {Op::TosaBITWISE_AND, "T T=", "T", kIntegers},
    {Op::TosaBITWISE_OR, "T T=", "T", kIntegers},
    {Op::TosaBITWISE_XOR, "T T=", "T", kIntegers},
    {Op::TosaINTDIV, "T T=", "T", "i32"},
    {Op::TosaLOGICAL_AND, "T T=", "T", "bool"},
    {Op::TosaLOGICAL_LEFT_SHIFT, "T T=", "T", kIntegers},
    {Op::TosaLOGICAL_RIGHT_SHIFT, "T T=", "T", kIntegers},
    {Op::TosaLOGICAL_OR, "T T=", "T", "bool"},
    {Op::TosaLOGICAL_XOR, "T T=", "T", "bool"},
    {Op::TosaMAXIMUM, "T T=", "T", kArithmetic},
    {Op::TosaMINIMUM, "T T=", "T", kArithmetic},
    {Op::TosaMUL, "T T= cz", "U", "i8|i16|i32 i32,fp16 fp16,bf16 bf16,fp32 fp32"},
    {Op::TosaPOW, "T T=", "T", kFloats},
    {Op::TosaSUB, "T T=", "T", kArithmetic},
    {Op::TosaTABLE, "T T1", "U", "i8 i8,i16 i32"},
    {Op::TosaABS, "T", "T", kArithmetic},
    {Op::TosaBITWISE_NOT, "T", "T", kIntegers},
    {Op::TosaCEIL, "T", "T", kFloats},
    {Op::TosaCLZ, "T", "T", "i32"},
    {Op::TosaCOS, "T", "T", kFloats},
    {Op::TosaEXP, "T", "T", kFloats},
    {Op::TosaFLOOR, "T", "T", kFloats},
    {Op::TosaLOG, "T", "T", kFloats},
    {Op::TosaLOGICAL_NOT, "T", "T", "bool"},
    {Op::TosaNEGATE, "T Tz Tz", "T", kNumbers},
    {Op::TosaRECIPROCAL, "T", "T", kFloats},
    {Op::TosaRSQRT, "T", "T", kFloats},
    {Op::TosaSIN, "T", "T", kFloats},
    {Op::TosaSELECT, "b T= T=", "T", "bool|i8|i16|i32|fp16|bf16|fp32"},
    {Op::TosaEQUAL, "T T=", "b", kArithmetic},
    {Op::TosaGREATER, "T T=", "b", kArithmetic},
    {Op::TosaGREATER_EQUAL, "T T=", "b", kArithmetic},
    {Op::TosaREDUCE_ALL, "T+", "T", "bool"},
    {Op::TosaREDUCE_ANY, "T+", "T", "bool"},
    {Op::TosaREDUCE_MAX, "T+", "T", kNumbers},
    {Op::TosaREDUCE_MIN, "T+", "T", kNumbers},
    {Op::TosaREDUCE_PRODUCT, "T+", "T", kFloats},
    {Op::TosaREDUCE_SUM, "T+", "T", kArithmetic},
    {Op::TosaCONCAT, "T+", "T", kData},
    {Op::TosaPAD, "T+ s1 Tu", "T", kData},
    {Op::TosaRESHAPE, "T s1", "T", kData},
    {Op::TosaREVERSE, "T+", "T", kData},
    {Op::TosaSLICE, "T+ s1 s1", "T", kData},
    {Op::TosaTILE, "T+ s1", "T", kData},
    {Op::TosaTRANSPOSE, "T+", "T", kData},
    {Op::TosaGATHER, "T3 i2", "T", kData},
    {Op::TosaSCATTER, "T3 i2 T3", "T", kData},
    {Op::TosaRESIZE, "T4 s1 s1 s1", "U4", "i8 i8|i32,i16 i16|i48,fp16 fp16,bf16 bf16,fp32 fp32"},
    {Op::TosaCAST, "T", "U", kCasts},
    {Op::TosaRESCALE, "T U1 c1 Tz Vz", "V", "i8|i16|i32|i48 i16|i32 i8|i16|i32"},
    {Op::TosaCONST, "", "T", kAll},
    {Op::TosaIDENTITY, "T", "T", kAll},
    {Op::TosaCUSTOM},
    {Op::TosaCOND_IF},
    {Op::TosaWHILE_LOOP},
    {Op::TosaVARIABLE},
    {Op::TosaVARIABLE_WRITE, "T", "T", kAll},
    {Op::TosaVARIABLE_READ, "T", "T", kAll},
    {Op::TosaCONST_SHAPE, "", "T1", "shape"},
};
// clang-format on

const Signature& signature_of(Op op) { return *std::ranges::find(kSignatures, op, &Signature::op); }

Names split(std::string_view text, char separator) {
  Names parts;
  for (size_t start = 0, end = 0; start < text.size(); start = end + 1) {
    end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
  }
  return parts;
}

// An operand or a result, with its entry in the signature.
struct Slot {
  std::string_view code;
  const Declaration* declared;
};

bool is_among(Element element, std::string_view choices) {
  return std::ranges::count(split(choices, '|'), name_of(element)) > 0;
}

bool fits_row(const std::vector<Slot>& slots, const Names& row) {
  constexpr std::string_view kFixedLetters = "bcis";
  constexpr Element kFixed[] = {Element::kBool, Element::kI8, Element::kI32, Element::kShape};
  std::map<char, Element> bound;
  return std::ranges::all_of(slots, [&](const Slot& slot) {
    const char letter = slot.code[0];
    const Element element = slot.declared->element;
    const size_t fixed = kFixedLetters.find(letter);
    if (fixed != std::string_view::npos) return element == kFixed[fixed];
    return is_among(element, row[letter - 'T']) &&
           bound.emplace(letter, element).first->second == element;
  });
}

void check_types(const Use& use, const std::vector<Slot>& slots) {
  std::optional<Element> accumulator;
  if (use.attributes.has("acc_type"))
    accumulator = element_numbered(use.attributes.integer("acc_type", 0));
  for (const std::string_view text : split(signature_of(use.op).types, ',')) {
    const Names row = split(text, ' ');
    if (fits_row(slots, row) && (!accumulator || is_among(*accumulator, row.back()))) return;
  }
  Names types(slots.size());
  std::ranges::transform(slots, types.begin(),
                         [](const Slot& slot) { return name_of(slot.declared->element); });
  const auto results = types.begin() + std::ssize(use.inputs);
  fail("TOSA 1.0 has no form of it from ({}) to ({}){}", fmt::join(types.begin(), results, ", "),
       fmt::join(results, types.end(), ", "),
       accumulator ? fmt::format(" that accumulates in {}", name_of(*accumulator)) : "");
}

// What the shape of a slot should have been, if it is not that.
std::optional<std::string> unmet_shape(const Slot& slot, int64_t first_rank) {
  const Shape& shape = slot.declared->shape;
  if (slot.code.size() == 1) return std::nullopt;
  const char sign = slot.code[1];
  if (sign == 'u' || sign == 'z') return shape == Shape{1} ? std::nullopt : std::optional("[1]");
  if (sign == '+') return shape.empty() ? std::optional("a rank of at least 1") : std::nullopt;
  const int64_t rank = sign == '=' ? first_rank : sign - '0';
  return shape.size() == rank ? std::nullopt : std::optional(fmt::format("rank {}", rank));
}

}  // namespace

void check_signature(const Use& use) {
  Names operands = split(signature_of(use.op).operands, ' ');
  const Names results = split(signature_of(use.op).results, ' ');
  if (use.op == Op::TosaCONCAT && !use.inputs.empty()) operands.resize(use.inputs.size(), "T=");
  if (use.inputs.size() != operands.size() || use.outputs.size() != results.size()) {
    fail("it has {} inputs and {} outputs; expected {} and {}", use.inputs.size(),
         use.outputs.size(), operands.size(), results.size());
  }
  std::vector<Slot> slots;
  slots.reserve(operands.size() + results.size());
  for (size_t i = 0; i < operands.size(); ++i)
    slots.push_back({operands[i], use.inputs[i].declared});
  for (size_t i = 0; i < results.size(); ++i) slots.push_back({results[i], use.outputs[i]});
  check_types(use, slots);
  for (size_t i = 0; i < slots.size(); ++i) {
    const auto expected = unmet_shape(slots[i], slots[0].declared->shape.size());
    if (!expected) continue;
    fail("{} has shape {}; expected {}",
         i < operands.size() ? fmt::format("input {}", i) : "the output",
         to_string(slots[i].declared->shape), *expected);
  }
}

bool is_offset(Op op, size_t input) {
  const Names operands = split(signature_of(op).operands, ' ');
  return input < operands.size() && operands[input].ends_with('z');
}

}  // namespace narrowcast::tosa
