#include <gmock/gmock.h>

#include <limits>

#include "narrowcast/report.h"

namespace narrowcast {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Explanation overflow() {
  const ModeErrors errors{.strict = kInfinity, .fast = 0.001};
  const OutputDetails details{.max_absolute_error = kInfinity,
                              .cosine = 0.5,
                              .worst_sample = 3,
                              .worst_sample_error = kInfinity};
  return {
      .verdict = {.budget = 0.01, .errors = errors, .outputs = {{"y", errors, details, "3.npz"}}},
      .format = "fp16",
      .nodes = {{.tensor = "folded", .op = "Add", .format = "fused"},
                {.tensor = "sum",
                 .op = "Add",
                 .error = 0.5,
                 .share = 0.25,
                 .cause = Cause::kIntegerPrecision},
                {.tensor = "square",
                 .op = "Mul",
                 .error = kInfinity,
                 .share = 0.75,
                 .cause = Cause::kOverflow,
                 .detail = "reaches 90,000"}},
      .causes = {2, 1},
      .repairs = {{"a", "divides before squaring"}, {"b", "divides before squaring"}}};
}

Explanation with_every_name(const std::string& name) {
  Explanation explanation = overflow();
  explanation.verdict.outputs[0].name = explanation.verdict.outputs[0].worst_sample_label = name;
  for (NodeFinding& node : explanation.nodes) {
    node.tensor = node.name = node.op = node.reason = node.detail = name;
  }
  explanation.repairs = {{name, name}};
  return explanation;
}

// As a browser finds it: up to the first end tag.
std::string data_of(const std::string& page) {
  constexpr std::string_view kOpening = R"(type="application/json">)";
  const size_t start = page.find(kOpening) + kOpening.size();
  return page.substr(start, page.find("</script", start) - start);
}

std::string without_data(std::string page) {
  const std::string data = data_of(page);
  return page.erase(page.find(data), data.size());
}

TEST(ExplanationText, GivesTheVerdictThenCausesThenRepairs) {
  EXPECT_EQ(to_text(overflow()),
            "error      infinite, OVER the budget of 1% (strict infinite, fast 0.1%)\n"
            "outputs    y: strict infinite, fast 0.1%\n"
            "             maximum absolute error infinite, cosine 0.5\n"
            "             worst sample 3.npz (infinite)\n"
            "samples    0\n"
            "narrow     0% of the multiply-adds\n"
            "causes      75.0%  square (Mul): overflow\n"
            "                   reaches 90,000\n"
            "            25.0%  sum (Add): integer precision\n"
            "repairs    a and 1 more: divides before squaring\n");
}

TEST(ExplanationText, CountsTheCausesThatItLeavesOut) {
  Explanation explanation = overflow();
  explanation.causes.assign(20, 1);
  EXPECT_THAT(to_text(explanation), HasSubstr("and 12 more\n"));
}

TEST(ExplanationText, NamesCannotActOnATerminal) {
  EXPECT_THAT(to_text(with_every_name("\x1b[2J\a")),
              AllOf(HasSubstr(R"(\x1b[2J)"), Not(ContainsRegex("[\x1b\a]"))));
}

TEST(VerdictDetails, ChannelAndTop1AppearOnlyWhereTheyApply) {
  Verdict verdict = overflow().verdict;
  EXPECT_THAT(to_json(verdict) + to_text(verdict), Not(ContainsRegex("channel|top-?1")));

  OutputDetails& details = verdict.outputs[0].details;
  details.worst_channel = 0;
  details.worst_channel_error = 1;
  details.top1_agreement = 0.75;
  EXPECT_THAT(to_text(verdict),
              AllOf(HasSubstr("worst channel 0 (100%)"), HasSubstr("top-1 agreement 75%")));
  EXPECT_THAT(to_json(verdict),
              AllOf(HasSubstr(R"("worst_channel": 0)"), HasSubstr(R"("top1_agreement": 0.75)")));
}

TEST(ExplanationJson, HasTheVerdictAndTheCausesWorstFirst) {
  EXPECT_THAT(to_json(overflow()),
              AllOf(HasSubstr(R"("error": null)"), HasSubstr(R"("within_budget": false)"),
                    HasSubstr(R"("format": "fp16")"), HasSubstr("divides before squaring"),
                    ContainsRegex(R"("cause": "overflow".*"cause": "integer_precision")")));
}

TEST(ExplanationJson, EscapesQuotesControlsAndInvalidUtf8) {
  EXPECT_THAT(to_json(with_every_name("\"\x1b\xff")), HasSubstr(R"("tensor": "\"\u001b\ufffd")"));
}

TEST(Page, NamesChangeNothingOutsideItsData) {
  const std::string plain = without_data(to_html(overflow(), "model.onnx"));
  for (const char* name : {"</script><img src=x onerror=alert(1)>", "<!--<script>", "\\</SCRIPT >",
                           "{{data}}", "\"\xff"}) {
    const std::string page = to_html(with_every_name(name), name);
    EXPECT_THAT(data_of(page), Not(HasSubstr("<"))) << name;
    EXPECT_TRUE(without_data(page) == plain) << name;
  }
}

TEST(Page, TellsAnInfiniteErrorFromAnAbsentOne) {
  const std::string data = data_of(to_html(overflow(), "model.onnx"));
  EXPECT_THAT(data, ContainsRegex(R"("tensor":"square"[^}]*"error":null)"));
  EXPECT_THAT(data, AllOf(HasSubstr("folded"), Not(ContainsRegex(R"("folded"[^}]*"error")"))));
}

TEST(Page, AllowsOnlyItsOwnScriptAndLoadsNothing) {
  EXPECT_THAT(to_html(overflow(), "model.onnx"),
              AllOf(HasSubstr("default-src 'none'; script-src 'sha256-"),
                    Not(ContainsRegex(R"(unsafe-|innerHTML|https?:|src=|href=|url\()"))));
}

}  // namespace
}  // namespace narrowcast
