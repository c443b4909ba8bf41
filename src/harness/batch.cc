#include "harness/batch.h"

#include <fmt/format.h>

#include <cctype>
#include <cstring>
#include <filesystem>
#include <regex>
#include <sstream>

#include "base/files.h"
#include "harness/words.h"

namespace narrowcast::harness {
namespace {

namespace fs = std::filesystem;

// Bounds the work where nested batch files expand exponentially.
constexpr int64_t kMostSteps = 2'000'000;
constexpr size_t kDeepestNesting = 64;
// std::regex recurses once for each character.
constexpr size_t kLongestWord = 2000;

std::span<const Driver> drivers() {
  static const Driver all[] = {reduction_driver(), matmul_driver(), conv_driver(), lstm_driver(),
                               graph_driver()};
  return all;
}

// A descriptor ends in an optional name: _n"name", which a shell may have left as _nname.
std::pair<std::string_view, std::string> split_name(std::string_view word) {
  for (size_t i = 1; i < word.size(); ++i) {
    const char before = word[i - 1];
    if (word[i] != 'n' || (before != '_' && (before < '0' || before > '9'))) continue;
    std::string name(word.substr(i + 1));
    std::erase(name, '"');
    // The line that reproduces a problem is meant for a shell.
    const auto is_unsafe = [](unsigned char c) {
      return !std::isalnum(c) && !std::strchr("*+-./:=", c);
    };
    std::ranges::replace_if(name, is_unsafe, '_');
    return {word.substr(0, before == '_' ? i - 1 : i), name};
  }
  return {word, ""};
}

class BatchReader {
 public:
  std::vector<Problem> read_all(std::span<const std::string> arguments) {
    read(arguments);
    if (has_descriptor_) return std::move(problems_);
    if (!folders_.empty() || !lists_.empty())
      fail("the options and batch files name no problem to run");
    for (const Driver& driver : driver_ ? std::span(driver_, 1) : drivers()) {
      driver_ = &driver;
      lists_.clear();
      read(words_of(driver.self_test()));
    }
    return std::move(problems_);
  }

 private:
  void read(std::span<const std::string> words) {
    for (const std::string_view word : words) {
      count_step();
      if (word.size() > kLongestWord) fail("a word is over {} characters long", kLongestWord);
      if (word.starts_with("-v")) {
        read_option("verbose", word.substr(2));
        continue;
      }
      if (!word.starts_with("--")) {
        with_context("problem " + in_quotes(word), [&] { add_problems(word); });
        continue;
      }
      const size_t sign = word.find('=');
      if (sign == std::string_view::npos) {
        read_flag(word.substr(2));
      } else {
        read_option(word.substr(2, sign - 2), word.substr(sign + 1));
      }
    }
  }

  void count_step() {
    if (++steps_ > kMostSteps) fail("there are over {} words and problems", kMostSteps);
  }

  void read_flag(std::string_view name) {
    const auto found = std::ranges::find(drivers(), name == "rnn" ? "lstm" : name, &Driver::name);
    if (found == drivers().end() && name != "reset") {
      fail("{} is not a driver or --reset, and an option needs an = before its value",
           in_quotes("--" + std::string(name)));
    }
    if (found != drivers().end()) driver_ = &*found;
    lists_.clear();
  }

  void read_option(std::string_view name, std::string_view value) {
    if (name == "batch") return read_file(value);
    with_context(printable("--" + std::string(name)), [&] {
      if (name == "mode") return set_mode(value);
      if (name == "match") return set_pattern(value);
      if (name == "max-ms-per-prb") {
        template_.seconds = static_cast<double>(parse_count(value)) / 1000;
      } else if (name == "verbose") {
        parse_count(value);  // There is nothing more to print.
      } else if (name == "engine") {
        parse_choice(value, {"cpu"});
      } else if (name == "allow-enum-tags-only") {
        parse_flag(value);  // Any well-formed tag is allowed anyway.
      } else {
        set_list(name, value);
      }
    });
  }

  void set_mode(std::string_view value) {
    const size_t mode = value.empty() ? 0 : parse_choice(value, {"C", "P", "L", "CP", "PC"});
    template_.checked = mode == 0 || mode > 2;
    template_.timed = mode == 1 || mode > 2;
  }

  void set_pattern(std::string_view value) {
    try {
      pattern_.emplace(value.begin(), value.end());
    } catch (const std::regex_error& error) {
      fail("{} is not a regular expression: {}", in_quotes(value), error.what());
    }
  }

  const Driver& driver() const {
    if (!driver_) fail("first name a driver: --reduction, --matmul, --conv, --lstm or --graph");
    return *driver_;
  }

  void set_list(std::string_view name, std::string_view value) {
    const auto option = std::ranges::find(driver().options, name, &Driver::Option::name);
    if (option == driver().options.end()) {
      std::string names;
      for (const Driver::Option& known : driver().options)
        names += fmt::format(" --{}", known.name);
      fail("--{} has no such option; it takes{} --batch --mode --match", driver().name, names);
    }
    if (option->check) option->check(value);
    lists_[option->name] = value;
  }

  void read_file(std::string_view name) {
    fs::path path = name;
    for (size_t i = folders_.size(); i-- > 0 && !fs::exists(path);) {
      if (fs::exists(folders_[i] / name)) path = folders_[i] / name;
    }
    const MappedFile file = map_file(path);
    with_context(printable(path.string()), [&] {
      const fs::path identity = fs::canonical(path);
      if (std::ranges::count(open_, identity) > 0) fail("this batch file includes itself");
      if (open_.size() == kDeepestNesting) fail("batch files nest over {} deep", kDeepestNesting);
      std::erase(folders_, path.parent_path());
      folders_.push_back(path.parent_path());
      open_.push_back(identity);
      read(words_of(file.bytes));
      open_.pop_back();
    });
  }

  void add_problems(std::string_view word) {
    has_descriptor_ = true;
    Setting setting;
    std::tie(setting.descriptor, template_.name) = split_name(word);
    add_combinations(driver().options, setting, fmt::format("--{}", driver().name));
  }

  void add_combinations(std::span<const Driver::Option> left, Setting& setting,
                        const std::string& arguments) {
    if (left.empty()) {
      count_step();
      Problem problem = template_;
      problem.recipe = driver().parse(setting);
      problem.arguments = fmt::format("{} {}", arguments, setting.descriptor);
      if (!problem.name.empty()) problem.arguments += fmt::format(R"(_n"{}")", problem.name);
      if (!pattern_ || std::regex_search(problem.arguments, *pattern_))
        problems_.push_back(std::move(problem));
      return;
    }
    const auto [name, fallback, check] = left[0];
    const auto list = lists_.find(name);
    for (const std::string_view item :
         split(list == lists_.end() ? std::string_view() : list->second, ',')) {
      const std::string_view value = setting.options[name] = item.empty() ? fallback : item;
      add_combinations(
          left.subspan(1), setting,
          value == fallback ? arguments : fmt::format("{} --{}={}", arguments, name, value));
    }
  }

  const Driver* driver_ = nullptr;
  std::map<std::string_view, std::string> lists_;
  std::optional<std::regex> pattern_;
  Problem template_{.seconds = 1};
  std::vector<fs::path> folders_;
  std::vector<fs::path> open_;
  std::vector<Problem> problems_;
  int64_t steps_ = 0;
  bool has_descriptor_ = false;
};

}  // namespace

std::vector<std::string> words_of(std::string_view text) {
  if (text.find('\0') != std::string_view::npos)
    fail("expected UTF-8 text, but this is binary or UTF-16");
  if (constexpr std::string_view kMark = "\xEF\xBB\xBF"; text.starts_with(kMark))
    text.remove_prefix(kMark.size());
  std::vector<std::string> words;
  std::string lines(text);
  std::ranges::replace(lines, '\r', '\n');
  std::istringstream stream(lines);
  bool continued = false;
  for (std::string word; stream >> word;) {
    if (word[0] == '#') {
      std::getline(stream, word);
      continue;
    }
    std::string& whole = continued ? words.back() : words.emplace_back();
    whole += word;
    continued = whole.ends_with('\\');
    if (continued) whole.pop_back();
  }
  if (continued) fail("it ends in a backslash, with nothing to continue");
  return words;
}

std::vector<Problem> read_problems(std::span<const std::string> arguments) {
  return BatchReader().read_all(arguments);
}

}  // namespace narrowcast::harness
