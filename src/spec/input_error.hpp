#pragma once

#include <stdexcept>

namespace attnbench {

// The user's flags, spec or file are at fault, as opposed to the tool or the machine.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace attnbench
