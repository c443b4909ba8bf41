#include "onnx_io/microsoft.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/errors.h"

namespace narrowcast::onnx_io {
namespace {

using ir::Op;

constexpr std::string_view kDomain = "com.microsoft";

// Operands are words such as "bias:T?": a name, a letter from kKinds, and a mark if it is optional.
// Those with the same capital letter have the same type. One with no letter is not supported, and
// "..." repeats the last three.
// Attributes have a letter from kAttributeKinds, or else "=" and the one value that is supported.
struct Form {
  Op op;
  std::string_view operands;
  std::string_view attributes;
};

constexpr std::string_view kUnary = "X:A X_scale:f X_zero_point:A? Y_scale:f Y_zero_point:A?";
constexpr std::string_view kBinary =
    "A:A A_scale:f A_zero_point:A? B:A B_scale:f B_zero_point:A? C_scale:f C_zero_point:A?";

constexpr Form kForms[] = {
    {Op::MsAttention,
     "input:T weights:T bias:T? mask_index:i? past:T? attention_bias:T? past_sequence_length",
     "num_heads:i scale:f? mask_filter_value:f? unidirectional:i? qkv_hidden_sizes:I? do_rotary=0 "
     "rotary_embedding_dim=0 past_present_share_buffer=0"},
    {Op::MsQAttention,
     "input:A weight:B bias:T input_scale:T weight_scale:T mask_index:i? input_zero_point:A? "
     "weight_zero_point:B? past:T?",
     "num_heads:i scale:f? mask_filter_value:f? unidirectional:i? do_rotary=0 "
     "past_present_share_buffer=0"},
    {Op::MsMultiHeadAttention,
     "query:T key:T? value:T? bias:T? key_padding_mask:i? attention_bias:T? past_key:T? "
     "past_value:T? past_sequence_length cache_indirection",
     "num_heads:i scale:f? mask_filter_value:f? unidirectional:i?"},
    {Op::MsGroupQueryAttention,
     "query:T key:T? value:T? past_key:T? past_value:T? seqlens_k:i total_sequence_length:i "
     "cos_cache:T? sin_cache:T? position_ids:l? attention_bias:T? head_sink:T? k_scale v_scale "
     "q_norm_weight k_norm_weight query_seqlens",
     "num_heads:i kv_num_heads:i scale:f? softcap:f? causal:i? local_window_size:i? do_rotary:i? "
     "rotary_interleaved:i? smooth_softmax:i? qk_norm_epsilon:f? qk_output=0 "
     "sliding_window_cache=0 kv_cache_bit_width=0 k_quant_type=NONE v_quant_type=NONE"},
    {Op::MsRotaryEmbedding, "input:T position_ids:l cos_cache:T sin_cache:T",
     "num_heads:i? rotary_embedding_dim:i? interleaved:i? is_packed_batching=0 scale=1"},

    {Op::MsSimplifiedLayerNormalization, "X:T scale:V", "axis:i? epsilon:f? stash_type=1"},
    {Op::MsSkipLayerNormalization, "input:T skip:T gamma:T beta:T? bias:T?", "epsilon:f?"},
    {Op::MsSkipSimplifiedLayerNormalization, "input:T skip:T gamma:T bias:T?", "epsilon:f?"},
    {Op::MsEmbedLayerNormalization,
     "input_ids:i segment_ids:i? word_embedding:T position_embedding:T segment_embedding:T? "
     "gamma:T beta:T mask:i? position_ids:i?",
     "epsilon:f? mask_index_type:i?"},
    {Op::MsQEmbedLayerNormalization,
     "input_ids:i segment_ids:i? word_embedding:A position_embedding:A segment_embedding:A? "
     "gamma:A beta:A mask:i? word_scale:f position_scale:f segment_scale:f? gamma_scale:f "
     "beta_scale:f word_zero_point:A position_zero_point:A segment_zero_point:A? "
     "gamma_zero_point:A beta_zero_point:A",
     "epsilon:f?"},

    {Op::MsGelu, "X:T"},
    {Op::MsBiasGelu, "A:T B:T"},
    {Op::MsFastGelu, "X:T bias:T?"},
    {Op::MsQuickGelu, "X:T", "alpha:f?"},
    {Op::MsFusedMatMul, "A:T B:T", "alpha:f? transA:i? transB:i? transBatchA:i? transBatchB:i?"},
    {Op::MsFusedGemm, "A:T B:T C:T?",
     "alpha:f? beta:f? transA:i? transB:i? activation:s activation_alpha:f? activation_beta:f? "
     "activation_gamma:f?"},
    {Op::MsFusedConv, "X:T W:T B:T? Z:T?",
     "auto_pad:s? dilations:I? group:i? kernel_shape:I? pads:I? strides:I? activation:s? "
     "activation_params:F?"},

    {Op::MsMatMulNBits, "A:T B:u scales:T zero_points:z? g_idx bias:T?",
     "K:i N:i bits:i? block_size:i accuracy_level:i? weight_prepacked=0"},
    {Op::MsGatherBlockQuantized, "data:N indices:n scales:T zero_points:N?",
     "bits:i? block_size:i? gather_axis:i? quantize_axis:i?"},

    {Op::MsQuantizeLinear, "x:T y_scale:T y_zero_point:Q?", "axis:i?"},
    {Op::MsDequantizeLinear, "x:Q x_scale:T x_zero_point:Q?", "axis:i?"},
    {Op::MsDynamicQuantizeMatMul, "A:f B:B b_scale:f b_zero_point:B? bias:f?"},
    {Op::MsMatMulIntegerToFloat,
     "A:A B:B a_scale:T b_scale:T a_zero_point:A? b_zero_point:B? bias:T?"},
    {Op::MsQGemm,
     "A:A a_scale:f a_zero_point:A B:B b_scale:f b_zero_point:B C:i? y_scale:f? y_zero_point:C?",
     "alpha:f? transA:i? transB:i?"},
    {Op::MsDynamicQuantizeLSTM,
     "X:f W:B R:B B:f? sequence_lens:i? initial_h:f? initial_c:f? P:f? W_scale:f W_zero_point:B "
     "R_scale:f R_zero_point:B",
     "hidden_size:i? direction:s? clip:f? input_forget:i? activations:S? activation_alpha:F? "
     "activation_beta:F?"},
    {Op::MsQLinearAdd, kBinary},
    {Op::MsQLinearMul, kBinary},
    {Op::MsQLinearSigmoid, kUnary},
    {Op::MsQLinearLeakyRelu, kUnary, "alpha:f?"},
    {Op::MsQLinearSoftmax, kUnary, "opset:i axis:i?"},
    {Op::MsQLinearGlobalAveragePool, kUnary, "channels_last:i?"},
    {Op::MsQLinearAveragePool, kUnary,
     "kernel_shape:I auto_pad:s? ceil_mode:i? count_include_pad:i? pads:I? strides:I? "
     "channels_last:i?"},
    {Op::MsQLinearConv,
     "x:A x_scale:f x_zero_point:A w:B w_scale:f w_zero_point:B y_scale:f y_zero_point:A B:i?",
     "kernel_shape:I? auto_pad:s? dilations:I? group:i? pads:I? strides:I? channels_last:i?"},
    {Op::MsQLinearWhere,
     "condition:b X:A x_scale:f x_zero_point:A Y:A y_scale:f y_zero_point:A z_scale:f "
     "z_zero_point:A"},
    {Op::MsQLinearConcat, "Y_scale:f Y_zero_point:A X:A X_scale:f X_zero_point:A ...", "axis:i"},
};

using enum DType;

struct Kind {
  std::string_view letters;
  std::array<DType, 7> types;
};

constexpr Kind kKinds[] = {
    {"TV", {kF32, kF16, kBF16, kF64}},
    {"ABC", {kU8, kI8}},
    {"N", {kU8, kU4, kI4}},
    {"Q", {kU8, kI8, kU16, kI16, kI32, kU4, kI4}},
    {"z", {kU8, kF32, kF16, kBF16}},
    {"n", {kI32, kI64}},
    {"b", {kBool}},
    {"f", {kF32}},
    {"i", {kI32}},
    {"l", {kI64}},
    {"u", {kU8}},
};

// In the order of ir::Attribute.
constexpr std::pair<char, std::string_view> kAttributeKinds[] = {
    {'i', "an integer"},         {'f', "a float"},          {'s', "a string"},
    {'I', "a list of integers"}, {'F', "a list of floats"}, {'S', "a list of strings"},
};

struct Word {
  std::string_view name;
  char kind = 0;
  bool required = false;
  std::string_view only_value;
};

std::vector<Word> words_of(std::string_view text) {
  std::vector<Word> words;
  while (!text.empty()) {
    const std::string_view whole = text.substr(0, text.find(' '));
    text.remove_prefix(std::min(whole.size() + 1, text.size()));
    Word& word = words.emplace_back(Word{whole.substr(0, whole.find_first_of(":="))});
    const std::string_view rest = whole.substr(word.name.size());
    if (rest.starts_with('=')) word.only_value = rest.substr(1);
    if (rest.starts_with(':')) word = {word.name, rest[1], !rest.ends_with('?')};
  }
  return words;
}

void check_type(const Word& word, DType dtype) {
  const Kind* kind = std::ranges::find_if(kKinds, [&](const Kind& candidate) {
    return std::ranges::count(candidate.letters, word.kind) > 0;
  });
  std::vector<std::string_view> names;
  for (const DType allowed : kind->types) {
    if (allowed == dtype) return;
    if (allowed != kNone) names.push_back(name_of(allowed));
  }
  fail("input {} is {}; expected {}", word.name, name_of(dtype), fmt::join(names, ", "));
}

void check_operands(const ir::Module& module, const ir::Node& node, std::vector<Word> words) {
  if (words.back().name == "...") {
    words.pop_back();
    while (words.size() < node.inputs.size() || words.size() % 3 != 2) {
      const Word repeated = words[words.size() - 3];
      words.push_back(repeated);
    }
  }
  std::map<char, DType> bound;
  for (size_t i = 0; i < std::max(words.size(), node.inputs.size()); ++i) {
    const DType dtype = module.dtype(node.input(i));
    if (dtype == kNone) {
      if (i < words.size() && words[i].required) fail("input {} is missing", words[i].name);
      continue;
    }
    if (i >= words.size()) fail("more than {} inputs are not supported", words.size());
    const Word& word = words[i];
    if (word.kind == 0) fail("input {} is not supported", word.name);
    check_type(word, dtype);
    const DType first = bound.try_emplace(word.kind, dtype).first->second;
    if (first != dtype && word.kind <= 'Z') {
      fail("input {} is {}; expected {}, like an input before it", word.name, name_of(dtype),
           name_of(first));
    }
  }
}

std::string text_of(const ir::Attribute& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) return std::to_string(*integer);
  if (const auto* real = std::get_if<float>(&value)) return fmt::format("{}", *real);
  const auto* text = std::get_if<std::string>(&value);
  return text ? printable(*text) : "a list";
}

void check_attributes(const ir::Attributes& attributes, const std::vector<Word>& words) {
  for (const auto& [name, value] : attributes) {
    const auto word = std::ranges::find(words, name, &Word::name);
    if (word == words.end()) fail("attribute {} is not supported", in_quotes(name));
    if (word->kind == 0) {
      if (text_of(value) == word->only_value) continue;
      fail("{} = {} is not supported; expected {}", name, text_of(value), word->only_value);
    }
    const auto* kind =
        std::ranges::find(kAttributeKinds, word->kind, &std::pair<char, std::string_view>::first);
    if (kind != kAttributeKinds + std::min(value.index(), std::size(kAttributeKinds))) {
      fail("attribute {} must be {}", name, kind->second);
    }
  }
  for (const Word& word : words) {
    if (word.required && !attributes.has(word.name)) fail("attribute {} is missing", word.name);
  }
}

}  // namespace

std::optional<Op> find_operator(std::string_view domain, std::string_view name) {
  for (const ir::Domain owner : {ir::Domain::kOnnx, ir::Domain::kMicrosoft}) {
    const std::optional<Op> op = ir::find_op(owner, name);
    if (op && domain_name(*op) == domain) return op;
  }
  return std::nullopt;
}

int64_t opset_for(Op op, int64_t opset) {
  return op == Op::LayerNormalization ? std::max<int64_t>(opset, 17) : opset;
}

void check_microsoft_form(const ir::Module& module, const ir::Node& node) {
  const Form* form = std::ranges::find(kForms, node.op, &Form::op);
  ensure(form != std::end(kForms), "each of ONNX Runtime's operators has a form");
  check_operands(module, node, words_of(form->operands));
  check_attributes(node.attributes, words_of(form->attributes));
}

std::string_view domain_name(Op op) {
  // ONNX Runtime puts this one in the default domain.
  if (op == Op::MsSimplifiedLayerNormalization) return "";
  return domain_of(op) == ir::Domain::kMicrosoft ? kDomain : "";
}

std::string qualified_name(Op op) {
  const std::string_view domain = domain_name(op);
  return fmt::format("{}{}{}", domain, domain.empty() ? "" : ".", name_of(op));
}

}  // namespace narrowcast::onnx_io
