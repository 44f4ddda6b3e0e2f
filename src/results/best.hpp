// `--best`: which of the settings of one kernel is the fastest, in each case and over all of them.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "results/precision.hpp"
#include "results/row.hpp"

namespace attnbench {

struct Placing {
  const Row* row = nullptr;
  double ms = 0;            // the median of the fresh rounds, if it was timed again
  bool is_retimed = false;  // in the same rounds as the winner
  double loss = 1;          // its time over the winner's, from 1 up
  bool ties = false;        // with the winner, within the noise
};

// One setting's record over the cases in which it has a time.
struct SettingRecord {
  std::string impl;
  std::size_t case_count = 0;
  std::size_t win_count = 0;
  double mean_loss = 1;  // geometric
  Placing worst{};
};

// Among the combinations of one plug-in, or `fused` and its variants. Where there are neither, among all the
// implementations. Each precision has contests of its own.
struct Contest {
  std::string name;  // the plug-in's, or "fused"; empty among all
  std::size_t setting_count = 0;
  Precision precision{};
  std::map<Case, std::vector<Placing>> placings{};  // the winner first; a case without any time is left out
  std::vector<SettingRecord> records{};             // those with the most cases first, then by mean loss
};

// The result points to the rows.
std::vector<Contest> hold_contests(std::span<const Row* const> rows);

// What is worth timing again in each case: its leaders, and the leaders over all cases. Only the first rounds
// count here, so the answer is the same after some have been timed again.
std::map<Case, std::vector<std::string>> choose_finalists(std::span<const Row> rows);

}  // namespace attnbench
