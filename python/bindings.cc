#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "builder_bindings.h"
#include "command_line.h"
#include "gil.h"
#include "language_bindings.h"
#include "narrowcast/narrowcast.h"
#include "tools.h"

namespace nb = nanobind;

namespace narrowcast {
namespace {

// Arrays cross the boundary as flat bytes, so that no element type is special.
using InputBytes = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using OutputBytes = nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>;

DType element_named(std::string_view name) {
  for (const DType dtype : kAllDTypes) {
    if (name_of(dtype) == name) return dtype;
  }
  throw Error("expected an array of numbers, but its type is " + std::string(name));
}

Tensor borrow(const InputBytes& bytes, std::string_view type, const std::vector<int64_t>& shape) {
  return with_valid_bools(Tensor::borrow(element_named(type), {shape.begin(), shape.end()},
                                         bytes.data(), std::make_shared<InputBytes>(bytes)));
}

std::vector<int64_t> sizes_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

// In row-major order. The array keeps the storage alive.
OutputBytes bytes_of(const Tensor& tensor) {
  const Tensor dense = tensor.contiguous();
  return {dense.mutable_data(), {static_cast<size_t>(dense.bytes())}, keep_alive(dense)};
}

int run_command_line(const std::vector<nb::bytes>& line) {
  std::vector<std::string> words;
  words.reserve(line.size());
  for (const nb::bytes& word : line) words.emplace_back(word.c_str(), word.size());
  const nb::gil_scoped_release unlocked;
  return cli::run_command_line(std::move(words), python_tools());
}

using NextSample = std::function<std::optional<NamedTensors>()>;

Feeding with_defaults(Feeding feeding, const Model& model) {
  feeding.defaults = model.defaults();
  return feeding;
}

// A metric's name, or a function of two lists of tensors.
using MetricSource =
    std::variant<std::string, std::function<double(std::vector<Tensor>, std::vector<Tensor>)>>;

// Ctrl-C or sys.exit in a metric. It is no std::exception, which on outputs that were made up
// would only mean that the metric has no value there.
struct Exit {
  nb::python_error error;
};

void translate_exit(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (Exit& exit) {
    exit.error.restore();
  }
}

Metric metric_of(const MetricSource& source) {
  if (const auto* name = std::get_if<std::string>(&source)) return parse_metric(*name);
  return [function = std::get<1>(source)](std::span<const Tensor> got,
                                          std::span<const Tensor> reference) {
    try {
      return function({got.begin(), got.end()}, {reference.begin(), reference.end()});
    } catch (nb::python_error& error) {
      const nb::gil_scoped_acquire gil;
      if (error.matches(PyExc_Exception)) throw;
      throw Exit{std::move(error)};
    }
  };
}

template <class Result>
nb::class_<Result> bind_result(nb::module_& module, const char* name) {
  nb::class_<Result> bound(module, name);
  bound.def("json", [](const Result& result) { return to_json(result); });
  bound.def("text", [](const Result& result) { return to_text(result); });
  return bound;
}

void bind_data(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def(nb::init<>())
      .def_static("borrow", borrow)
      .def_static("from_dlpack", from_dlpack)
      .def("clone", &Tensor::clone)
      .def_static("sequence",
                  [](std::string_view element, std::vector<Tensor> items) {
                    return Tensor::sequence(element_named(element), std::move(items));
                  })
      .def("items",
           [](const Tensor& list) { return std::vector(list.items().begin(), list.items().end()); })
      .def_prop_ro("dtype", [](const Tensor& tensor) { return name_of(tensor.dtype()); })
      .def_prop_ro("shape", [](const Tensor& tensor) { return sizes_of(tensor.shape()); })
      .def("bytes", bytes_of);
  nb::class_<Model>(module, "Model")
      .def_static("load", Model::load, WithoutGil())
      .def_static("from_bytes",
                  [](const nb::bytes& file) {
                    const std::string_view bytes(file.c_str(), file.size());
                    const WithoutGil::type guard;
                    return Model::from_bytes(bytes);
                  })
      .def("files", &Model::files)
      .def("metadata",
           [](const Model& model) {
             // A file's text need not be UTF-8.
             const auto text = [](const std::string& bytes) {
               return nb::bytes(bytes.data(), bytes.size()).attr("decode")("utf-8", "replace");
             };
             const ModelMetadata own = model.metadata();
             const nb::dict properties;
             for (const auto& [key, value] : own.properties) properties[text(key)] = text(value);
             return nb::make_tuple(text(own.producer), text(own.graph_name), text(own.domain),
                                   text(own.description), own.version, properties);
           })
      .def("__copy__", [](const Model& model) { return model; })
      .def("with_inputs",
           [](const Model& model, const std::vector<std::string>& names) {
             return model.with_inputs(names);
           })
      .def("to_bytes",
           [](const Model& model) {
             const std::string file = model.to_bytes();
             return nb::bytes(file.data(), file.size());
           })
      .def("save", &Model::save, WithoutGil())
      .def("__str__", [](const Model& model) { return model.to_text(); })
      .def("summary_json", [](const Model& model) { return to_json(model.summary()); });
  module.def("load_idx", load_idx, WithoutGil());
  nb::class_<Feeding>(module, "Feeding")
      .def(nb::init<std::map<std::string, std::string>, std::map<std::string, double>>());
  nb::class_<Samples>(module, "Samples")
      .def("warnings", &Samples::warnings)
      .def_static("is_picked", Samples::is_picked)
      .def_static(
          "open",
          [](const std::filesystem::path& path, const Model& model, const Feeding& feeding) {
            return Samples::open(path, model.inputs(), with_defaults(feeding, model));
          },
          WithoutGil())
      .def_static(
          "open_outputs",
          [](const std::filesystem::path& path, const Model& model) {
            return Samples::open(path, wide_outputs(model));
          },
          WithoutGil())
      .def_static("read_outputs",
                  [](const NextSample& next, const Model& model) {
                    return Samples::read_once(next, wide_outputs(model));
                  })
      .def_static("read_once",
                  [](const NextSample& next, const Model& model, const Feeding& feeding) {
                    return Samples::read_once(next, model.inputs(), with_defaults(feeding, model));
                  })
      .def_static("of", [](std::vector<NamedTensors> samples, const Model& model,
                           const Feeding& feeding, const std::vector<size_t>& numbers) {
        return Samples::of(std::move(samples), model.inputs(), with_defaults(feeding, model),
                           numbers);
      });
}

// The two functions convert what is not a plain NumPy array.
nb::list run(const Session& session, const nb::dict& feeds, nb::handle to_input,
             nb::handle to_output) {
  ArrayViews views;
  NamedTensors inputs;
  for (const auto [name, value] : feeds) {
    const Tensor view = views.of(value);
    inputs[nb::str(name).c_str()] = view ? view : nb::cast<Tensor>(to_input(name, value));
  }
  const std::vector<Tensor> results = [&] {
    const WithoutGil::type guard;
    return session.run(inputs);
  }();
  nb::list outputs;
  for (const Tensor& result : results) {
    const nb::object array = to_plain_array(result);
    outputs.append(array ? array : to_output(result));
  }
  return outputs;
}

template <class Shard>
nb::class_<Shard> bind_shard(nb::module_& module, const char* name) {
  return nb::class_<Shard>(module, name)
      .def_static("of", &Shard::of, WithoutGil())
      .def_static(
          "from_bytes",
          [](const nb::bytes& bytes) { return Shard::from_bytes({bytes.c_str(), bytes.size()}); })
      .def("to_bytes",
           [](const Shard& shard) {
             const std::string bytes = shard.to_bytes();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("merged", &Shard::merged);
}

void bind_work(nb::module_& module) {
  nb::class_<Session>(module, "Session")
      .def(
          "__init__",
          [](Session* self, Model& model, std::string_view mode, int threads,
             const std::optional<std::string>& isa) {
            const InstructionSetScope scope(isa);
            // Python's objects live as long as their names, so the model is emptied here.
            new (self) Session(std::move(model), {parse_mode(mode), threads});
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), WithoutGil())
      .def("run", run)
      .def("variables", &Session::variables, WithoutGil())
      .def("reset_variables", &Session::reset_variables, WithoutGil());
  bind_result<Conversion>(module, "Conversion")
      .def("save", &Conversion::save, WithoutGil())
      .def_rw("sources", &Conversion::sources)
      .def_ro("model", &Conversion::model, nb::rv_policy::copy);
  bind_result<Verdict>(module, "Verdict");
  bind_result<Compliance>(module, "Compliance");
  bind_result<Explanation>(module, "Explanation")
      .def("save_html", save_html, WithoutGil())
      .def_rw("sources", &Explanation::sources);
  nb::class_<Judging>(module, "Judging")
      .def("__init__", [](Judging* self, std::optional<double> budget, const MetricSource& metric,
                          int threads) { new (self) Judging{budget, metric_of(metric), threads}; })
      .def("use_l2_function",
           [](Judging& judging) { judging.metric = parse_language_metric("l2"); })
      .def("use_engines",
           [](Judging& judging, nb::handle pairs) { judging.engines = engines_of(pairs); });
  nb::class_<Request>(module, "Request")
      .def(
          "__init__",
          [](Request* self, std::string_view to, std::string_view goal, bool weights_only,
             std::vector<std::string> keep, size_t search_samples, bool measure_trade_offs,
             std::string_view target, std::optional<int64_t> memory) {
            new (self)
                Request{parse_format(to), parse_goal(goal),   weights_only,         std::move(keep),
                        search_samples,   measure_trade_offs, parse_target(target), memory};
          },
          nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
          nb::arg().none())
      .def_prop_ro("needs_engine",
                   [](const Request& request) { return info_of(request.target).is_run; });
  // It must end on the thread that began it.
  using Scope = std::optional<InstructionSetScope>;
  struct HeldScope {
    Scope scope;
  };
  nb::class_<HeldScope>(module, "InstructionSetScope")
      .def("__init__",
           [](HeldScope* self, const std::string& name) { new (self) HeldScope{Scope(name)}; })
      .def("close", [](HeldScope& held) { held.scope.reset(); });
  bind_shard<Tally>(module, "Tally").def("verdict", &Tally::verdict);
  bind_shard<Ranges>(module, "Ranges");
  module.def("parse_budget", parse_budget);
  module.def(
      "convert",
      [](const Model& model, const Samples& samples, const Request& request, const Judging& judging,
         const std::optional<RangeSource>& more) {
        return convert(model, samples, request, judging, more.value_or(nullptr));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), WithoutGil());
  module.def("verify", verify, WithoutGil());
  module.def("verify_outputs", verify_outputs, WithoutGil());
  module.def("explain",
             nb::overload_cast<const Model&, const Model&, const Samples&, const Judging&>(explain),
             WithoutGil());
  module.def("explain",
             nb::overload_cast<const Model&, const Conversion&, const Samples&, Judging>(explain),
             WithoutGil());
  module.def(
      "explain",
      [](const Model& model, std::string_view format, const Samples& samples,
         const Judging& judging) { return explain(model, parse_format(format), samples, judging); },
      WithoutGil());
}

}  // namespace
}  // namespace narrowcast

NB_MODULE(_core, module) {
  module.def("instruction_sets", narrowcast::instruction_sets,
             "The vector instruction sets that this processor has, best first.");
  module.def("run_command_line", narrowcast::run_command_line);
  module.attr("version") = NARROWCAST_VERSION;
  const nb::exception<narrowcast::Error> error(module, "Error", PyExc_ValueError);
  const nb::exception<narrowcast::Unpredictable> unpredictable(module, "Unpredictable", error);
  nb::register_exception_translator(narrowcast::translate_exit);
  narrowcast::bind_data(module);
  narrowcast::bind_work(module);
  narrowcast::bind_builder(module);
  narrowcast::bind_language(module);
}
