#include <fmt/format.h>

#include <cmath>

#include "base/errors.h"
#include "narrowcast/report.h"

namespace narrowcast {
namespace {

std::string percent(double share) {
  if (std::isinf(share)) return "infinite";
  return share >= 1 ? fmt::format("{:.0f}%", 100 * share) : fmt::format("{:.3g}%", 100 * share);
}

std::string size(int64_t bytes) {
  const auto amount = static_cast<double>(bytes);
  if (bytes < 1000) return fmt::format("{} B", bytes);
  if (bytes < 1000'000) return fmt::format("{:.1f} kB", amount / 1e3);
  return fmt::format("{:.1f} MB", amount / 1e6);
}

std::string duration(double seconds) {
  if (seconds < 1e-3) return fmt::format("{:.1f} us", seconds * 1e6);
  return seconds < 1 ? fmt::format("{:.2f} ms", seconds * 1e3) : fmt::format("{:.2f} s", seconds);
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

// A line of a summary. An empty label continues the one before.
std::string row(std::string_view label, std::string_view text) {
  return fmt::format("{:<11}{}\n", label, text);
}

std::string by_mode(const ModeErrors& errors) {
  return fmt::format("strict {}, fast {}", percent(errors.strict), percent(errors.fast)) +
         (errors.engine ? fmt::format(", {} in {}", percent(*errors.engine), errors.engine_name)
                        : "");
}

std::string error_row(const ModeErrors& errors, double budget) {
  return row("error", fmt::format("{}, {} the budget of {} ({})", percent(errors.worst()),
                                  errors.worst() <= budget ? "within" : "OVER", percent(budget),
                                  by_mode(errors))) +
         (errors.set_by.empty() ? "" : row("set by", without_controls(errors.set_by)));
}

std::string size_row(int64_t before, int64_t after) {
  return row("size", fmt::format("{} -> {} ({:.0f}%)", size(before), size(after),
                                 100 * static_cast<double>(after) / static_cast<double>(before)));
}

std::string port_rows(std::string_view label, const std::vector<Port>& ports) {
  std::string text;
  for (const Port& port : ports) {
    text += row(text.empty() ? label : "", printable(port.name) + ": " + port.describe_type());
  }
  return text;
}

// One line for each reason, with the node that does the most work as its example.
std::string wide_rows(std::vector<WideNode> nodes) {
  constexpr size_t kMostReasons = 6;
  if (nodes.empty()) return row("kept wide", "nothing");
  std::string text = row("kept wide", counted(nodes.size(), "node"));
  std::ranges::stable_sort(nodes, std::greater{}, &WideNode::share);
  for (size_t shown = 0; shown < kMostReasons && !nodes.empty(); ++shown) {
    const WideNode first = nodes.front();
    const size_t alike = std::erase_if(nodes, [&](const WideNode& node) {
      return node.reason == first.reason && node.has_narrow_weights == first.has_narrow_weights;
    });
    text +=
        row("", fmt::format("{} ({}){}: {}{}", printable(first.name), first.op,
                            alike > 1 ? fmt::format(" and {} more", alike - 1) : "", first.reason,
                            first.has_narrow_weights ? "; the weights are narrow" : ""));
  }
  return nodes.empty() ? text : text + row("", fmt::format("and {} more", nodes.size()));
}

std::string detail_rows(const Verdict::Output& output) {
  const OutputDetails& details = output.details;
  std::string overall = "  maximum absolute error ";
  overall += std::isfinite(details.max_absolute_error)
                 ? fmt::format("{:.3g}", details.max_absolute_error)
                 : "infinite";
  if (std::isfinite(details.cosine)) overall += fmt::format(", cosine {:.6g}", details.cosine);
  if (details.top1_agreement) overall += ", top-1 agreement " + percent(*details.top1_agreement);
  const std::string sample = output.worst_sample_label.empty()
                                 ? std::to_string(details.worst_sample)
                                 : without_controls(output.worst_sample_label);
  std::string worst = fmt::format("  worst sample {} ({})",
                                  sample.starts_with("sample ") ? sample.substr(7) : sample,
                                  percent(details.worst_sample_error));
  if (details.worst_channel) {
    worst += fmt::format(", worst channel {} ({})", *details.worst_channel,
                         percent(details.worst_channel_error));
  }
  return row("", overall) + row("", worst);
}

// Worst first, and details for only a few: a decoder has dozens of outputs.
std::string output_rows(std::vector<Verdict::Output> outputs) {
  constexpr size_t kMostDetailed = 3;
  std::ranges::stable_sort(outputs, std::greater{},
                           [](const Verdict::Output& output) { return output.errors.worst(); });
  std::string text;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Verdict::Output& output = outputs[i];
    text += row(i == 0 ? "outputs" : "", printable(output.name) + ": " + by_mode(output.errors));
    if (i < kMostDetailed) text += detail_rows(output);
  }
  return text;
}

std::string in_words(Cause cause) {
  std::string words(name_of(cause));
  std::ranges::replace(words, '_', ' ');
  return words;
}

std::string cause_rows(const Explanation& explanation) {
  constexpr size_t kMostCauses = 8;
  const std::vector<size_t>& causes = explanation.causes;
  if (causes.empty()) return row("causes", "no node stands out");
  std::string text;
  for (size_t i = 0; i < std::min(causes.size(), kMostCauses); ++i) {
    const NodeFinding& node = explanation.nodes.at(causes[i]);
    text += row(i == 0 ? "causes" : "",
                fmt::format("{:5.1f}%  {} ({}): {}", 100 * node.share, printable(node.tensor),
                            printable(node.op), in_words(node.cause)));
    if (!node.detail.empty()) text += row("", "        " + without_controls(node.detail));
  }
  if (causes.size() <= kMostCauses) return text;
  return text + row("", fmt::format("and {} more", causes.size() - kMostCauses));
}

// One line for each kind, since a repair tends to recur in every layer.
std::string repair_rows(std::vector<Repair> repairs) {
  constexpr size_t kMostKinds = 8;
  std::string text;
  for (size_t shown = 0; shown < kMostKinds && !repairs.empty(); ++shown) {
    const Repair first = repairs.front();
    const size_t alike = std::erase_if(
        repairs, [&](const Repair& repair) { return repair.description == first.description; });
    text += row(shown == 0 ? "repairs" : "",
                fmt::format("{}{}: {}", printable(first.tensor),
                            alike > 1 ? fmt::format(" and {} more", alike - 1) : "",
                            without_controls(first.description)));
  }
  return repairs.empty() ? text : text + row("", fmt::format("and {} more", repairs.size()));
}

std::string speed_rows(const Conversion& conversion) {
  const auto& [before, after] = std::tie(conversion.before.seconds, conversion.after.seconds);
  const TargetInfo& target = info_of(conversion.target);
  std::string text =
      row("speed",
          conversion.narrowing.format == "unchanged"
              ? duration(before)
              : fmt::format("{} -> {}{} ({:.2f} times as fast)", duration(before), duration(after),
                            conversion.language ? " a token" : "", before / after)) +
      row("", "in " + conversion.timed_on.describe());
  if (target.is_run || conversion.target == TargetId::kNarrowcast) return text;
  return text + row("", fmt::format("it keeps {0}'s rules, but was not run in {0}", target.title));
}

// The time of a run on this machine would say nothing of the device's.
std::string device_rows(const Conversion& conversion, const Conversion::Device& device) {
  const std::string work =
      row("work", fmt::format("{} multiply-adds in a run", device.multiply_adds));
  if (!device.arena_bytes) return size_row(conversion.before.bytes, conversion.after.bytes) + work;
  return row("flash", fmt::format("{} bytes of weights and tables; code comes on top",
                                  conversion.after.bytes)) +
         row("memory", fmt::format("{} bytes", *device.arena_bytes)) + work;
}

std::string caution_rows(const Conversion& conversion) {
  const std::vector<std::string>& clipping = conversion.narrowing.clipping_nodes;
  std::string text;
  if (!clipping.empty()) {
    text = row(
        "may clip",
        fmt::format("{}{}: a fixed range cuts off what is far beyond the samples",
                    printable(clipping[0]),
                    clipping.size() > 1 ? fmt::format(" and {} more", clipping.size() - 1) : ""));
  }
  std::string_view label = "not for";
  for (const auto& [id, cause] : conversion.refusals) {
    const TargetInfo& target = info_of(id);
    text += row(std::exchange(label, ""),
                fmt::format("{}, which will not load {}{}", target.title, cause,
                            conversion.language ? "" : fmt::format("; use --for {}", target.name)));
  }
  return text;
}

std::string language_rows(const Conversion::Language& language) {
  double all = 0;
  double bits = 0;
  for (const auto& [width, count] : language.weights_by_bits) {
    all += static_cast<double>(count);
    bits += static_cast<double>(width * count);
  }
  std::string widths = fmt::format("{:.2f} bits on average", bits / all);
  for (const auto& [width, count] : language.weights_by_bits)
    widths += fmt::format(", {:.0f}% in {}", 100 * static_cast<double>(count) / all, width);
  const std::string screen = language.screen_bits > 0
                                 ? fmt::format(", head screened in {} bits", language.screen_bits)
                                 : "";
  return row("weights", widths) +
         row("generator", fmt::format("{} activations, {} cache{}", language.activations,
                                      language.cache, screen));
}

}  // namespace

std::string Conversion::Machine::describe() const {
  return fmt::format("{}, on {} of {}", engine, counted(threads, "thread"), processor);
}

std::string as_plain_text(std::string text) {
  // Tabs are part of the code that models write.
  std::string plain = without_controls(text);
  for (size_t i = 0; i < std::min(text.size(), plain.size()); ++i) {
    if (text[i] == '\t') plain[i] = '\t';
  }
  return plain;
}

std::string to_text(const Conversion& conversion) {
  if (!conversion.model) return row("no model", conversion.failure);
  const auto& [before, after] = std::tie(conversion.before, conversion.after);
  const Narrowing& narrowing = conversion.narrowing;
  const std::string measured =
      error_row(conversion.errors, conversion.budget) +
      row("samples",
          fmt::format("{} fitted, with a margin of {:.2f} times; {} held out",
                      conversion.fitted_samples, conversion.margin, conversion.held_out_samples) +
              (conversion.calibrating_samples > 0
                   ? fmt::format("; {} more for the ranges", conversion.calibrating_samples)
                   : ""));
  if (narrowing.format == "unchanged") {
    return row("format", "unchanged: the original does best here, within the budget") + measured +
           speed_rows(conversion) + caution_rows(conversion);
  }
  return row("format",
             fmt::format("{}: {:.0f}% of the multiply-adds and {:.0f}% of the weights are narrow",
                         narrowing.format, 100 * narrowing.narrow_share,
                         100 * narrowing.weight_share)) +
         (conversion.language ? language_rows(*conversion.language) : "") + measured +
         (conversion.device ? device_rows(conversion, *conversion.device)
                            : size_row(before.bytes, after.bytes) + speed_rows(conversion)) +
         caution_rows(conversion) + repair_rows(narrowing.repairs) +
         wide_rows(narrowing.wide_nodes);
}

std::string to_text(const Verdict& verdict) {
  std::string text = error_row(verdict.errors, verdict.budget) + output_rows(verdict.outputs) +
                     row("samples", std::to_string(verdict.samples));
  if (verdict.original_bytes != verdict.narrowed_bytes)
    text += size_row(verdict.original_bytes, verdict.narrowed_bytes);
  return text +
         row("narrow", fmt::format("{:.0f}% of the multiply-adds", 100 * verdict.narrow_share));
}

std::string to_text(const Compliance& compliance) {
  std::string text = row("result", fmt::format("{} on {}", compliance.passes() ? "passes" : "FAILS",
                                               counted(compliance.samples, "sample")));
  for (const Compliance::Output& output : compliance.outputs) {
    text += row("output",
                printable(output.name) + (output.node.empty() ? "" : ", from " + output.node));
    if (output.rule.empty()) {
      text += row("", fmt::format("TOSA has no bound for it; its error is {}, and the budget {}",
                                  percent(output.error), percent(compliance.budget)));
    } else {
      const bool graded = output.worst_share > 0 && std::isfinite(output.worst_share);
      text += row(
          "", fmt::format(
                  "{}: {} of {} outside{}", output.rule, output.failures,
                  counted(output.elements, "element"),
                  graded ? ", the worst at " + percent(output.worst_share) + " of its bound" : ""));
    }
    if (!output.fault.empty()) text += row("", output.fault);
  }
  return text;
}

std::string to_text(const Explanation& explanation) {
  return to_text(explanation.verdict) + cause_rows(explanation) + repair_rows(explanation.repairs);
}

std::string to_text(const Benchmark& benchmark) {
  constexpr size_t kMostNodes = 25;
  std::string text =
      row("time",
          fmt::format("{} (median of {}; fastest {}, 90% within {})",
                      duration(benchmark.median_seconds), counted(benchmark.runs, "run"),
                      duration(benchmark.fastest_seconds), duration(benchmark.slow_seconds))) +
      port_rows("inputs", benchmark.inputs) +
      row("machine", counted(benchmark.threads, "thread") + ", " + benchmark.instruction_set) +
      row("compiling", duration(benchmark.compile_seconds));
  if (benchmark.profile.empty()) return text;
  text += row("limit", fmt::format("{:.0f}% of what this machine's arithmetic and memory allow",
                                   100 * benchmark.share_of_limit()));
  double total = 0;
  for (const NodeTime& node : benchmark.profile) total += node.seconds;
  for (size_t i = 0; i < std::min(benchmark.profile.size(), kMostNodes); ++i) {
    const NodeTime& node = benchmark.profile[i];
    text += row(i == 0 ? "profile" : "",
                fmt::format("{:>9} {:5.1f}%  {:3.0f}% of {:<7}  {}{}", duration(node.seconds),
                            100 * node.seconds / total, 100 * node.share_of_limit(), node.limit(),
                            node.origin, node.on_reference_kernel ? "  [reference kernel]" : ""));
  }
  if (benchmark.profile.size() <= kMostNodes) return text;
  return text + row("", fmt::format("and {} more", benchmark.profile.size() - kMostNodes));
}

std::string to_text(const ModelSummary& summary) {
  constexpr size_t kLineLength = 80;
  std::string text = row("size", size(summary.bytes)) +
                     (summary.tosa_version.empty() ? row("opset", std::to_string(summary.opset))
                                                   : row("TOSA", summary.tosa_version)) +
                     port_rows("inputs", summary.inputs) + port_rows("outputs", summary.outputs) +
                     port_rows("variables", summary.variables);
  std::string_view label = "weights";
  for (const auto& [dtype, weights] : summary.weights) {
    text += row(std::exchange(label, ""),
                fmt::format("{}: {}, {}", name_of(dtype), counted(weights.elements, "value"),
                            size(weights.bytes)));
  }
  label = "operators";
  std::string line;
  for (const auto& [op, count] : summary.operators) {
    const std::string entry = fmt::format("{} {}", count, op);
    if (line.size() + entry.size() > kLineLength) {
      text += row(std::exchange(label, ""), std::exchange(line, "") + ",");
    }
    line += (line.empty() ? "" : ", ") + entry;
  }
  return text + row(label, line);
}

}  // namespace narrowcast
