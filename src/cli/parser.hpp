#pragma once

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "cli/command.hpp"

namespace attnbench {

struct Invocation {
  const Command* command;
  Arguments arguments;
};

// What --help or --version asks for.
struct Information {
  std::string text;
};

// `words` is the command line without the program's name. Throws InputError.
std::variant<Invocation, Information> parse_command_line(std::span<const Command> commands,
                                                         std::vector<std::string> words);

}  // namespace attnbench
