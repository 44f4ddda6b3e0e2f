#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace attnbench {

// main() maps a thrown InputError to kBadInput and any other exception to kToolFailed.
enum class ExitCode {
  kOk = 0,
  kFailed = 1,
  kBadInput = 2,
  kToolFailed = 3,
  kInterrupted = 130,
  kTerminated = 143
};

struct Option {
  enum class Arity {
    kSwitch,    // --strict
    kOne,       // --format md; refused when repeated
    kRepeated,  // --plugin a --plugin b
    kOptional,  // --causal, or --causal false; alone it reads as "true"
  };

  std::string name;  // the long flag without its dashes, and the key in Arguments
  Arity arity = Arity::kSwitch;
  std::string value_name;
  std::string help;
  std::string group = "Options";
  std::vector<std::string> aliases = {};  // with dashes: "-o"
};

struct Operands {
  std::string name;  // as shown in the usage line
  std::string help;
  int min_count = 0;
  int max_count = 0;
};

struct Arguments {
  std::vector<std::string> operands;
  std::map<std::string, std::vector<std::string>> options;  // only those given

  bool has(const std::string& name) const { return options.contains(name); }
  std::optional<std::string> value(const std::string& name) const;
  std::vector<std::string> values(const std::string& name) const;
};

// A subcommand, described without the flag parser so that only one file compiles against it.
// To add one, declare its factory in commands.hpp and list it in main.cpp.
struct Command {
  std::string name;
  std::string summary;
  Operands operands;
  std::vector<Option> options;
  std::string examples;  // the foot of --help
  std::function<ExitCode(const Arguments&)> run;
};

}  // namespace attnbench
