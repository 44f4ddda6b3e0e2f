#include "bench/runner.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>

#include "bench/buffer.hpp"
#include "bench/check_cases.hpp"
#include "bench/input_set.hpp"
#include "bench/measurement.hpp"
#include "bench/probes.hpp"
#include "bench/rounds.hpp"
#include "bench/verifier.hpp"
#include "results/row.hpp"
#include "spec/inputs.hpp"

namespace attnbench {
namespace {

// One case's tensors and inputs, and what a group of measurements goes through on them.
class CaseRun {
 public:
  // Throws OutOfMemoryError if the tensors or the flush buffer do not fit.
  CaseRun(const Session& session, const Case& c, const EdgeCase& edge, const FlushSizes& flush);

  // Gives every member an outcome, and leaves no memory of theirs behind.
  void run(const Group& group);

 private:
  std::unique_ptr<SharedWorkspace> allocate_workspace(const Group& group) const;
  void enforce_limit(const Group& group) const;
  size_t bytes_together(const Group& group) const;
  void exercise(const Group& group, Verifier& verifier);
  void measure(const Group& group, Verifier& verifier);

  const Session& session_;
  const Case& case_;
  size_t limit_bytes_;
  CaseTensors tensors_;
  Flush flush_;
  InputSet first_;
  InputSet second_;  // after timing, new values; in a check, edge-dominated ones
  std::list<InputSet> revealing_;
  uint64_t next_number_ = 2;  // of a set of values that no implementation has seen
};

const Case& within_limit(const Case& c, const EdgeCase& edge, size_t limit_bytes) {
  const TensorBytes bytes = bytes_of(tensor_table(c, edge.k_stride_mult));
  if (bytes.inputs + bytes.outputs > limit_bytes) throw OutOfMemoryError(bytes.inputs + bytes.outputs);
  return c;
}

// A layer computes its V, so there the edges cannot be raised.
InputRecipe second_recipe(Mode mode, const Case& c) {
  if (mode == Mode::kCheck && c.scope == Scope::kAttention) return edge_recipe(c);
  InputRecipe recipe = recipe_of(c);
  if (input_kind(c) == InputKind::kNormal) recipe.name = "new";
  return recipe;
}

MemoryNeeds largest_needs(const Group& group) {
  MemoryNeeds largest;
  for (const Measurement* measurement : still_running(group)) {
    const MemoryNeeds needs = measurement->bound().needs();
    largest.saved_bytes = std::max(largest.saved_bytes, needs.saved_bytes);
    largest.scratch_bytes = std::max(largest.scratch_bytes, needs.scratch_bytes);
  }
  return largest;
}

// Those that are left out get a note.
Group able_to_take(const InputSet& inputs, const Group& group) {
  Group able;
  for (Measurement* measurement : still_running(group)) {
    if (inputs.has_varied_scales() && measurement->traits().scalar_scales) {
      measurement->row().add_note("it takes one scale for a whole tensor, and was checked only with those");
    } else {
      able.push_back(measurement);
    }
  }
  return able;
}

void evict(Measurement& measurement) {
  measurement.attempt([] { throw OutOfMemoryError(0); });
}

void evict_largest(const Group& group) {
  const Group members = still_running(group);
  evict(**std::max_element(members.begin(), members.end(),
                           [](const Measurement* left, const Measurement* right) {
                             return left->peak_bytes() < right->peak_bytes();
                           }));
}

// `mem_limit`, or the device's size.
size_t memory_limit_bytes(const Session& session) {
  const std::optional<int64_t>& limit = session.settings.mem_limit_bytes;
  return limit ? static_cast<size_t>(*limit) : session.device.memory().total_bytes;
}

CaseRun::CaseRun(const Session& session, const Case& c, const EdgeCase& edge, const FlushSizes& flush)
    : session_(session),
      case_(c),
      limit_bytes_(memory_limit_bytes(session)),
      tensors_(session.device, within_limit(c, edge, limit_bytes_), session.settings.seed,
               edge.k_stride_mult),
      flush_(session.device, flush),
      first_(session, c, tensors_, edge.name.empty() ? recipe_of(c) : edge.inputs, 0),
      second_(session, c, tensors_, second_recipe(session.mode, c), 1) {
  for (InputRecipe& recipe : revealing_recipes(c))
    revealing_.emplace_back(session, c, tensors_, std::move(recipe), next_number_++);
}

void CaseRun::run(const Group& group) {
  for (Measurement* measurement : group) measurement->start(tensors_);
  enforce_limit(group);
  const std::unique_ptr<SharedWorkspace> workspace = allocate_workspace(group);
  if (!workspace) return;
  try {
    Verifier verifier(session_, tensors_, *workspace);
    exercise(group, verifier);
  } catch (const OutOfMemoryError&) {
    // The members left no room for the reference.
    for (Measurement* measurement : group) evict(*measurement);
  } catch (const std::bad_alloc&) {
    for (Measurement* measurement : group) evict(*measurement);
  }
  for (Measurement* measurement : group) measurement->finish();
  session_.announce("");
}

void CaseRun::exercise(const Group& group, Verifier& verifier) {
  const Mode mode = session_.mode;
  for (Measurement* measurement : group) {
    verifier.verify({measurement}, first_, CheckedLaunch::kFirst);
    enforce_limit(group);  // only now is it known how much it allocates itself
  }
  if (mode == Mode::kProfile || still_running(group).empty()) return;
  if (mode == Mode::kCheck || case_.deterministic || case_.pass == Pass::kBwd) {
    verifier.verify(group, first_, CheckedLaunch::kRepeated);
  }
  // A tolerance holds on the case's own inputs alone.
  Group exact = group;
  std::erase_if(exact, [](const Measurement* measurement) { return measurement->tolerance().has_value(); });
  if (mode == Mode::kCheck) {
    verifier.verify(exact, second_, CheckedLaunch::kPlain);
  } else {
    measure(group, verifier);
  }
  for (InputSet& inputs : revealing_)
    verifier.verify(able_to_take(inputs, exact), inputs, CheckedLaunch::kPlain);
  if (!tensors_.overwritten_pattern().empty()) tensors_.fill_patterns();
  probe_large_scores(session_, case_, tensors_, group);
  probe_dropout(session_, case_, tensors_, group);
}

void CaseRun::measure(const Group& group, Verifier& verifier) {
  verifier.load(first_);
  Rounds rounds(session_, group, flush_);
  rounds.measure();
  if (session_.mode == Mode::kBreakdown) rounds.break_down();
  rounds.confirm_times([this] { first_.draw(next_number_++); });
  verifier.verify(group, second_, CheckedLaunch::kGuarded);
}

std::unique_ptr<SharedWorkspace> CaseRun::allocate_workspace(const Group& group) const {
  while (!still_running(group).empty()) {
    session_.announce("");
    try {
      return std::make_unique<SharedWorkspace>(session_.device, largest_needs(group));
    } catch (const OutOfMemoryError&) {
      evict_largest(group);
    }
  }
  return nullptr;
}

void CaseRun::enforce_limit(const Group& group) const {
  while (!still_running(group).empty() && bytes_together(group) > limit_bytes_) evict_largest(group);
}

size_t CaseRun::bytes_together(const Group& group) const {
  const MemoryNeeds shared = largest_needs(group);
  size_t bytes = tensors_.bytes().inputs + shared.saved_bytes + shared.scratch_bytes;
  bool shares_outputs = false;
  for (const Measurement* measurement : still_running(group)) {
    bytes += measurement->bound().own_bytes();
    shares_outputs = shares_outputs || !measurement->bound().owns_results();
  }
  return bytes + (shares_outputs ? tensors_.bytes().outputs : 0);
}

constexpr size_t kMib = size_t{1} << 20U;

FlushSizes flush_of(const Session& session, const Case& c) {
  const bool takes_rounds = session.mode == Mode::kMeasure || session.mode == Mode::kBreakdown;
  if (!takes_rounds || session.settings.regime == Regime::kSustained) return {};
  return flush_sizes(session.device, c.flush_mib);
}

OutOfMemory* oom_of(Measurement* measurement) {
  return std::get_if<OutOfMemory>(&measurement->row().outcome);
}

// Those that ran out of memory in company try again, in ever smaller groups and at last alone.
// Returns how many groups gave times.
int run_in_groups(CaseRun& run, const Group& group) {
  run.run(group);
  int timed_groups =
      std::any_of(group.begin(), group.end(), [](Measurement* member) { return member->row().timed(); }) ? 1
                                                                                                         : 0;
  Group left;
  std::copy_if(group.begin(), group.end(), std::back_inserter(left), oom_of);
  if (group.size() == 1 || left.empty()) return timed_groups;
  if (left.size() < group.size()) return timed_groups + run_in_groups(run, left);
  for (Measurement* measurement : left) timed_groups += run_in_groups(run, {measurement});
  return timed_groups;
}

// Says what was free to the group's `oom` rows. `inputs` and `outputs` are bytes that the case holds now;
// like peak_bytes, needed_bytes counts the outputs but not the inputs.
void explain_ooms(const Session& session, const Group& group, size_t inputs, size_t outputs) {
  if (std::none_of(group.begin(), group.end(), oom_of)) return;
  const MemoryState memory = session.device.memory();
  const size_t under_limit = memory_limit_bytes(session) - inputs;
  const size_t on_device = memory.free_bytes + outputs;
  for (Measurement* measurement : group) {
    OutOfMemory* oom = oom_of(measurement);
    if (oom == nullptr) continue;
    oom->free_bytes = static_cast<int64_t>(std::min(under_limit, on_device));
    if (session.settings.mem_limit_bytes && under_limit <= on_device) {
      oom->reason += " under mem_limit";
    } else if (memory.other_processes_bytes >= kMib) {
      oom->reason += fmt::format("; other processes hold {} MiB", memory.other_processes_bytes / kMib);
    }
  }
}

void refuse_all(const Session& session, const Group& group, const TensorBytes& bytes, size_t flush) {
  const size_t tensor_bytes = bytes.inputs + bytes.outputs;
  const bool flush_is_larger = flush > tensor_bytes;
  for (Measurement* measurement : group) {
    measurement->row().outcome =
        OutOfMemory{.reason = flush_is_larger && tensor_bytes <= memory_limit_bytes(session)
                                  ? "the tensors and the flush buffer do not fit"
                                  : "the inputs and outputs do not fit",
                    .needed_bytes = static_cast<int64_t>(tensor_bytes + (flush_is_larger ? flush : 0))};
  }
  explain_ooms(session, group, 0, 0);
}

void run_case(const Session& session, const Job& job, const Group& group) {
  const EdgeCase edge = job.edge.empty() ? EdgeCase{} : edge_case_named(job.edge);
  const TensorBytes bytes = bytes_of(tensor_table(job.problem, edge.k_stride_mult));
  const FlushSizes flush = flush_of(session, job.problem);
  std::optional<CaseRun> run;
  try {
    run.emplace(session, job.problem, edge, flush);
  } catch (const OutOfMemoryError&) {
    refuse_all(session, group, bytes, flush.zeroed_bytes + flush.read_bytes);
    return;
  }
  const bool interleaved = run_in_groups(*run, group) <= 1;
  explain_ooms(session, group, bytes.inputs, bytes.outputs);
  for (Measurement* measurement : group) {
    if (measurement->row().timed() == nullptr) continue;
    measurement->timed().interleaved = interleaved;
    if (session.mode != Mode::kProfile) continue;
    measurement->timed().gated = false;
    measurement->row().add_note(kProfiledNote);
  }
}

// The reference cannot follow a generator that it does not know. So an implementation with its own is first
// checked on the case without dropout, and on the case itself by the statistics of what it drops.
void run_with_own_dropout(const Session& session, const Job& job, Group group) {
  Group own;
  std::copy_if(group.begin(), group.end(), std::back_inserter(own),
               std::mem_fn(&Measurement::draws_own_dropout));
  std::map<Measurement*, double> errors;
  if (!own.empty() && session.mode != Mode::kProfile) {
    Session checking = session;
    checking.mode = Mode::kCheck;
    Job undropped = job;
    undropped.problem.dropout = 0;
    run_case(checking, undropped, own);
    for (Measurement* measurement : own) {
      if (measurement->row().timed() != nullptr) errors[measurement] = measurement->timed().rel_error;
      if (!errors.contains(measurement)) std::erase(group, measurement);
    }
  }
  if (!group.empty()) run_case(session, job, group);
  for (const auto& [measurement, rel_error] : errors) {
    if (measurement->row().timed() == nullptr) continue;
    measurement->timed().rel_error = rel_error;
    measurement->row().add_note("checked with dropout off, since it has its own generator");
  }
}

}  // namespace

std::vector<Row> run_job(const Session& session, const Job& job, const FindImplementation& find) {
  session.announce("");
  std::vector<Measurement> measurements;
  measurements.reserve(job.impls.size());
  Group group;
  const auto flush = static_cast<int64_t>(flush_of(session, job.problem).zeroed_bytes);
  for (const std::string& name : job.impls) {
    const Row row = {.problem = job.problem, .impl = name, .flush_bytes = flush};
    group.push_back(&measurements.emplace_back(session, find(name), row));
  }
  session.device.push_range(describe(job.problem));
  run_with_own_dropout(session, job, group);
  session.device.pop_range();

  std::vector<Row> rows;
  rows.reserve(measurements.size());
  for (Measurement& measurement : measurements) rows.push_back(std::move(measurement.row()));
  return rows;
}

}  // namespace attnbench
