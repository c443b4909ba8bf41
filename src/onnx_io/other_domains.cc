#include "onnx_io/other_domains.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/errors.h"
#include "onnx_io/scikit_learn.h"

namespace narrowcast::onnx_io {
namespace {

using ir::Op;

// Operands are words such as "bias:T?": a name, a letter from kKinds, and a mark if it is optional.
// Those with the same capital letter have the same type. One with no letter is not supported, and
// "..." repeats the last three, or the only one.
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

    {Op::MsSimplifiedLayerNormalization, "X:T scale:V", "axis:i? epsilon:f? stash_type:i?"},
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
    {Op::MsTransposeMatMul, "A:T B:T", "alpha:f? transA:i? transB:i?"},
    {Op::MsFusedGemm, "A:T B:T C:T?",
     "alpha:f? beta:f? transA:i? transB:i? activation:s activation_alpha:f? activation_beta:f? "
     "activation_gamma:f?"},
    {Op::MsFusedConv, "X:T W:T B:T? Z:T?",
     "auto_pad:s? dilations:I? group:i? kernel_shape:I? pads:I? strides:I? activation:s? "
     "activation_params:F?"},

    {Op::MsMatMulNBits, "A:T B:u scales:T zero_points:z? g_idx:i? bias:T?",
     "K:i N:i bits:i? block_size:i accuracy_level:i? weight_prepacked=0"},
    {Op::MsMatMulBnb4, "A:T B:u absmax:T",
     "K:i N:i block_size:i quant_type:i training_mode:i? transB=1"},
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
    {Op::MsQLinearReduceMean, kUnary, "axes:I keepdims:i"},
    {Op::MsNhwcMaxPool, "x:A",
     "kernel_shape:I auto_pad:s? ceil_mode:i? dilations:I? pads:I? strides:I?"},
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

    {Op::MsCausalConvWithState, "input:T weight:T bias:T? past_state:T?",
     "activation:s? dilation:i? ndim=1 channels_last=0 state_channels_last=0 state_window=0 "
     "state_update_capacity=0 input_channel_offset=0"},
    {Op::MsLinearAttention, "query:T key:T value:T past_state:V? decay:T? beta:T?",
     "q_num_heads:i kv_num_heads:i chunk_size:i? scale:f? update_rule:s? state_window=0"},
    {Op::MsExpandDims, "X:X axis:i"},
    {Op::MsGatherND, "data:X indices:n"},
    {Op::MsGridSample, "X:T Grid:T", "align_corners:i? mode:s? padding_mode:s?"},
    {Op::MsRange, "start:M limit:M delta:M?"},
    {Op::MsTrilu, "X:X k:l?", "upper:i?"},

    {Op::MlArrayFeatureExtractor, "X:M Y:l"},
    {Op::MlBinarizer, "X:M", "threshold:f?"},
    {Op::MlFeatureVectorizer, "X:m ...", "inputdimensions:I"},
    {Op::MlImputer, "X:M",
     "imputed_value_floats:F? imputed_value_int64s:I? replaced_value_float:f? "
     "replaced_value_int64:i?"},
    {Op::MlLabelEncoder, "X:M",
     "keys_floats:F? keys_int64s:I? keys_tensor:t? values_floats:F? values_int64s:I? "
     "values_tensor:t? default_float:f? default_int64:i? default_string:s? default_tensor:t?"},
    {Op::MlLinearClassifier, "X:M",
     "classlabels_ints:I coefficients:F intercepts:F? multi_class:i? post_transform:s?"},
    {Op::MlLinearRegressor, "X:M", "coefficients:F intercepts:F? targets:i? post_transform:s?"},
    {Op::MlNormalizer, "X:M", "norm:s?"},
    {Op::MlOneHotEncoder, "X:M", "cats_int64s:I zeros:i?"},
    {Op::MlScaler, "X:M", "offset:F scale:F"},

    {Op::OldAffine, "X:T", "alpha:f? beta:f?"},
    {Op::OldCrop, "input:T", "border:I scale:I?"},
    {Op::OldDynamicSlice, "data:X starts:I ends:I axes:I?"},
    {Op::OldImageScaler, "input:T", "scale:f? bias:F?"},
    {Op::OldMeanVarianceNormalization, "input:T", "across_channels:i? normalize_variance:i?"},
    {Op::OldParametricSoftplus, "X:T", "alpha:f beta:f"},
    {Op::OldScale, "input:T", "scale:f?"},
    {Op::OldScaledTanh, "input:T", "alpha:f beta:f"},
};

using enum DType;

struct Kind {
  std::string_view letters;
  std::array<DType, 13> types;
};

constexpr Kind kKinds[] = {
    {"TV", {kF32, kF16, kBF16, kF64}},
    {"ABC", {kU8, kI8}},
    {"Mm", {kF32, kF64, kI16, kI32, kI64}},
    {"X", {kF32, kF16, kBF16, kF64, kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64}},
    {"N", {kU8, kU4, kI4}},
    {"Q", {kU8, kI8, kU16, kI16, kI32, kU4, kI4}},
    {"z", {kU8, kF32, kF16, kBF16}},
    {"In", {kI32, kI64}},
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
    {'t', "a tensor"},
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
    const size_t group = std::min<size_t>(words.size(), 3);
    const size_t fewest = words.size();
    while (words.size() < node.inputs.size() || (words.size() - fewest) % group != 0) {
      const Word repeated = words[words.size() - group];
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
  for (const ir::Domain owner :
       {ir::Domain::kOnnx, ir::Domain::kMicrosoft, ir::Domain::kMl, ir::Domain::kExperimental}) {
    const std::optional<Op> op = ir::find_op(owner, name);
    if (op && domain_name(*op) == domain) return op;
  }
  return std::nullopt;
}

std::pair<Op, int64_t> meaning_of(Op op, int64_t opset) {
  if (op == Op::MeanVarianceNormalization && opset < 9) op = Op::OldMeanVarianceNormalization;
  if (op == Op::ThresholdedRelu) opset = std::max<int64_t>(opset, 10);
  if (op == Op::LayerNormalization) opset = std::max<int64_t>(opset, 17);
  return {op, opset};
}

void fit_listed_form(const ir::Module& module, ir::Node& node) {
  const Form* form = std::ranges::find(kForms, node.op, &Form::op);
  ensure(form != std::end(kForms), "each operator that is not standard has a form");
  check_operands(module, node, words_of(form->operands));
  const std::vector<Word> attributes = words_of(form->attributes);
  check_attributes(node.attributes, attributes);
  for (const Word& word : attributes) {
    if (word.kind == 0) node.attributes.erase(word.name);
  }
}

std::string_view domain_name(Op op) {
  // ONNX Runtime puts this one in the default domain.
  if (op == Op::MsSimplifiedLayerNormalization) return "";
  if (domain_of(op) == ir::Domain::kMicrosoft) return "com.microsoft";
  return domain_of(op) == ir::Domain::kMl ? kMlDomain : "";
}

std::string qualified_name(Op op) {
  const std::string_view domain = domain_name(op);
  return fmt::format("{}{}{}", domain, domain.empty() ? "" : ".", name_of(op));
}

}  // namespace narrowcast::onnx_io
