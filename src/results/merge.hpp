#pragma once

#include <string>
#include <vector>

#include "results/result_file.hpp"

namespace attnbench {

struct NamedFile {
  std::string name;
  ResultFile file;
};

// Joins the shards of one sweep, in the sweep's order.
// The result's warnings say what is missing. Throws InputError for files that do not belong together.
ResultFile merge_shards(std::vector<NamedFile> parts);

}  // namespace attnbench
