// --matmul and --conv, with constant weights as a model has them.
#include "harness/driver.h"
#include "harness/post_ops.h"
#include "harness/words.h"
#include "kernels/winograd.h"
#include "ops/window.h"
#include "tensor/views.h"

namespace narrowcast::harness {
namespace {

using State = KernelResult::State;

// The options that --matmul and --conv share.
struct Product {
  std::array<DType, 3> types;
  ops::Layout layout;
  PostOps post_ops;
  bool biased = false;
  bool convolution = false;
  Shape source;
  Shape weights;
  ir::Attributes attributes;

  explicit Product(const Setting& setting)
      : types(setting.option("dt", parse_types)),
        layout(setting.option(
            "stag", [](std::string_view tag) { return ops::Layout(tag == "any" ? "x" : tag); })),
        post_ops(
            setting.option("attr-post-ops", [](std::string_view text) { return PostOps(text); })) {}

  // `depth` is the number of products summed for each result.
  Trial make(int64_t depth) const {
    const auto [from, stored, to] = types;
    if (to == DType::kNone) throw Refusal(State::kUnimplemented, "Data type not supported");
    const bool integer = is_byte(from);
    if (from == DType::kI32 || stored == DType::kI32 || (integer && is_float(stored))) {
      throw Refusal(State::kSkipped, "Invalid case: these types are never multiplied");
    }
    if (!layout.fits(source.size()))
      throw Refusal(State::kSkipped, "Invalid case: the tag has another rank");
    // 8-bit operands use their full range, to expose saturating sums, unless the result would be
    // clamped.
    const bool extreme = integer && size_of(to) == 4 && post_ops.empty();
    const double density = size_of(to) < 4 ? 16 / static_cast<double>(depth) : 1;
    TrialBuilder trial;
    const Term x = trial.input(from, source,
                               {.most = !extreme             ? 3
                                        : from == DType::kU8 ? 255
                                                             : 127},
                               layout);
    const Term w = trial.constant(
        trial.filled(stored, weights,
                     {.most = extreme ? 127 : 3, .signs = to != DType::kU8, .density = density}));
    Term result;
    if (integer && to == DType::kI32 && !biased && post_ops.empty()) {
      result = x.apply(convolution ? Op::ConvInteger : Op::MatMulInteger, {w}, attributes);
    } else {
      result = post_ops.apply(trial, in_floats(trial, x, w, integer), to);
    }
    // Winograd's transforms divide, so they need a tolerance. The inputs are whole numbers, so a
    // real fault still exceeds it.
    if (convolution && !integer &&
        kernels::choose_winograd(ops::window(attributes, source.from(2), weights.from(2)),
                                 source[0], {.columns = weights[0], .segment_length = depth})) {
      trial.tolerance().of_peak = 2e-5;
    }
    trial.output(result, to);
    const Shape shape = result.builder->module().shape(result.id).value_or(Shape{});
    return trial.finish(2 * static_cast<double>(shape.elements()) * static_cast<double>(depth));
  }

  Term in_floats(TrialBuilder& trial, Term x, Term w, bool integer) const {
    const auto real = [&](Term operand) {
      if (!integer) return operand.cast(DType::kF32);
      return operand.apply(Op::DequantizeLinear,
                           {trial.constant(Tensor::scalar(1.0F)), operand.scalar(0)});
    };
    const Shape columns{convolution ? weights[0] : weights.back()};
    const Term bias = biased ? trial.constant(trial.filled(DType::kF32, columns, {})) : Term{};
    const Term left = real(x);
    if (convolution) return left.apply(Op::Conv, {real(w), bias}, attributes);
    const Term product = left.apply(Op::MatMul, {real(w)});
    return bias ? product + bias : product;
  }
};

constexpr Driver::Option kMatmulOptions[] = {
    {"dt", "f32"}, {"stag", "any"}, {"bia-dt", "undef"}, {"attr-post-ops", ""}};

Recipe parse_matmul(const Setting& setting) {
  Product product(setting);
  product.biased = setting.option("bia-dt", [](std::string_view type) {
    return parse_choice(type, {"undef", "f32"});
  }) == 1;
  const std::vector<Shape> shapes = parse_shapes(setting.descriptor, 2, 3);
  product.source = shapes[0];
  product.weights = shapes[1];
  return [product, shapes] {
    const int64_t rank = shapes[0].size();
    if (rank < 2 || shapes[1].size() != rank)
      fail("expected two shapes of one rank, as in MxK:KxN");
    const Shape result =
        broadcast_shapes(shapes[0].slice(0, rank - 2), shapes[1].slice(0, rank - 2)) +
        Shape{shapes[0][rank - 2], shapes[1].back()};
    if (shapes.size() == 3 && shapes[2] != result)
      fail("the destination must be {}", to_string(result));
    return product.make(shapes[0].back());
  };
}

std::string matmul_self_test() {
  return "--dt=f32,f32:f16:f32,bf16,f32:s8:f32,u8:s8:s32,u8:s8:f32,s8:s8:f32,u8:s8:u8 "
         "1x700:700x77 2x33:33x16 4x5:5x49 151x1030:1030x130 "
         "--dt=f32,u8:s8:f32,u8:s8:u8 --bia-dt=f32 --attr-post-ops=relu,sum+relu,gelu_erf,tanh "
         "13x40:40x70 "
         "--reset --stag=abc,acb 3x17x65:3x65x33 2x1x64:2x64x70";
}

constexpr Driver::Option kConvOptions[] = {
    {"dir", "FWD_B"}, {"dt", "f32"}, {"stag", "any"}, {"mb", "0"}, {"attr-post-ops", ""}};

// One spatial axis. As in benchdnn, a dilation of zero is none, and the output's size and the
// padding each follow from the other.
struct Extent {
  int64_t input, kernel, stride, dilation, before, after;

  static bool is_given(const Fields& fields, char axis) {
    return std::ranges::any_of(std::string_view("iokspd"),
                               [&](char field) { return fields.has(std::string{field, axis}); });
  }

  Extent(const Fields& fields, char axis) {
    const auto key = [axis](char field) { return std::string{field, axis}; };
    input = fields.require(key('i'));
    kernel = fields.require(key('k'));
    stride = fields.get(key('s'), 1);
    dilation = fields.get(key('d'), 0) + 1;
    if (kernel == 0 || stride == 0) fail("a kernel or a stride cannot be 0");
    const int64_t reach = ((kernel - 1) * dilation) + 1;
    const int64_t output =
        fields.get(key('o'), ((input - reach + (2 * fields.get(key('p'), 0))) / stride) + 1);
    const int64_t padding = ((output - 1) * stride) + reach - input;
    before = fields.get(key('p'), std::max<int64_t>(padding / 2, 0));
    after = std::max<int64_t>(padding - before, 0);
    if (before - padding >= stride)
      fail("{} is {}, which leaves part of the input unread", key('o'), output);
  }
};

// As in benchdnn, giving only h makes a square image, and giving only d a cube.
std::vector<Extent> extents_of(const Fields& fields) {
  const std::string_view axes = Extent::is_given(fields, 'd')   ? "dhw"
                                : Extent::is_given(fields, 'h') ? "hw"
                                                                : "w";
  std::vector<Extent> extents;
  for (const char axis : axes) {
    const bool given = extents.empty() || Extent::is_given(fields, axis);
    extents.push_back(given ? Extent(fields, axis) : extents.back());
  }
  return extents;
}

Recipe parse_conv(const Setting& setting) {
  const Fields fields(setting.descriptor,
                      {"g",  "mb", "ic", "oc", "id", "ih", "iw", "od", "oh", "ow", "kd",
                       "kh", "kw", "sd", "sh", "sw", "pd", "ph", "pw", "dd", "dh", "dw"});
  const size_t direction = setting.option("dir", [](std::string_view name) {
    return parse_choice(name, {"FWD_B", "FWD_D", "FWD_I", "BWD_D", "BWD_W", "BWD_WB"});
  });
  const int64_t batch = setting.option("mb", parse_count);
  const int64_t groups = fields.get("g", 1);
  const int64_t channels = fields.require("ic");
  if (groups == 0 || channels % groups != 0)
    fail("{} groups do not divide {} channels", groups, channels);
  Product product(setting);
  product.convolution = true;
  product.biased = direction == 0;
  product.source = {batch > 0 ? batch : fields.get("mb", 2), channels};
  product.weights = {fields.require("oc"), channels / groups};
  ir::Ints strides;
  ir::Ints dilations;
  ir::Ints pads;
  for (const Extent& extent : extents_of(fields)) {
    product.source.push_back(extent.input);
    product.weights.push_back(extent.kernel);
    pads.insert(pads.begin() + std::ssize(strides), extent.before);
    pads.push_back(extent.after);
    strides.push_back(extent.stride);
    dilations.push_back(extent.dilation);
  }
  product.attributes = {
      {"group", groups}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  return [product, direction] {
    if (direction > 2) throw Refusal(State::kSkipped, "Case not supported: training");
    return product.make(product.weights.from(1).elements());
  };
}

std::string conv_self_test() {
  return "--dir=FWD_I --dt=f32,f32:f16:f32,u8:s8:s32,u8:s8:f32,u8:s8:u8 --stag=abx,axb "
         "ic3ih21oc17kh7sh2ph3 ic33ih9oc70kh1 g3ic15ih10oc9kh3dh1ph2 g37ic37ih11oc37kh3ph1 "
         "mb1ic64ih13oc80kh3ph1 ic5iw50oc20kw5sw3 ic4id6oc5kd3 "
         "mb1ic128ih22oc130kh3ph1 mb1ic70ih7oc150kh3ph1 ic65iw41oc70kw3pw1 ic64iw45oc66kw5pw2 "
         "ic96iw30oc96kw7pw3 "
         "g70ic70ih21oc70kh3sh2ph1 g9ic9ih19oc9kh5ph2 g20ic20ih19oc20kh5sh2ph2 g8ic8ih23oc8kh7ph3 "
         "g5ic5ih12oc5kh2dh1ph1 g6ic6id5oc6kd3pd1 "
         "--reset --dt=f32,u8:s8:u8 --attr-post-ops=sum+relu,hardswish:0.25:0.5 ic64ih9oc64kh3ph1";
}

}  // namespace

Driver matmul_driver() { return {"matmul", kMatmulOptions, parse_matmul, matmul_self_test}; }

Driver conv_driver() { return {"conv", kConvOptions, parse_conv, conv_self_test}; }

}  // namespace narrowcast::harness
