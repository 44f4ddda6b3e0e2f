#include "spec/requests.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/input_error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "spec/lengths.hpp"

namespace attnbench {
namespace {

constexpr std::size_t kLongestWrittenRequests = 48;
constexpr std::int64_t kKilo = 1024;

RequestRun parse_segment(std::string_view written) {
  const std::string folded = to_lower(written);
  const std::string_view segment = folded;
  const std::size_t q = segment.find('q');
  const std::size_t s = std::min(segment.find('s'), segment.size());
  if (q == std::string_view::npos || s < q + 2 || s + 1 == segment.size())
    throw InputError("expected [COUNT]qQUERIES[sKEYS], such as q2k or 32q1s8k");
  RequestRun run;
  if (q > 0) run.count = parse_count(segment.substr(0, q), 1, kMostSequences);
  run.queries = parse_count(segment.substr(q + 1, s - q - 1), 1, kMostTokens);
  run.keys = s == segment.size() ? run.queries : parse_count(segment.substr(s + 1), 1, kMostTokens);
  if (run.queries > run.keys) {
    throw InputError(fmt::format("its {} queries are more than its {} keys, which include the queries' own",
                                 run.queries, run.keys));
  }
  return run;
}

std::string format_length(std::int64_t length) {
  return length % kKilo == 0 ? fmt::format("{}k", length / kKilo) : std::to_string(length);
}

}  // namespace

std::vector<RequestRun> parse_requests(std::string_view text) {
  std::vector<RequestRun> runs;
  std::int64_t requests = 0;
  std::int64_t keys = 0;
  for (std::size_t begin = 0, number = 1; begin <= text.size(); ++number) {
    const std::size_t end = std::min(text.find('_', begin), text.size());
    const std::string_view segment = trim(text.substr(begin, end - begin));
    try {
      const RequestRun run = parse_segment(segment);
      require_few_sequences(requests += run.count);
      require_tokens(keys += run.count * run.keys);
      if (runs.empty() || runs.back().queries != run.queries || runs.back().keys != run.keys)
        runs.push_back({0, run.queries, run.keys});
      runs.back().count += run.count;
    } catch (const InputError& error) {  // with_context would format a place for each of many segments
      throw InputError(fmt::format("segment {}, {}: {}", number, in_quotes(segment), error.what()));
    }
    begin = end + 1;
  }
  return runs;
}

std::string format_requests(std::span<const RequestRun> runs) {
  std::string text;
  for (const RequestRun& run : runs) {
    if (!text.empty()) text += '_';
    if (run.count > 1) text += std::to_string(run.count);
    text += 'q' + format_length(run.queries);
    if (run.keys != run.queries) text += 's' + format_length(run.keys);
  }
  return text;
}

Label parse_requests_value(std::string_view text) {
  return is_digest(text) ? intern(text) : intern(format_requests(parse_requests(text)));
}

Label label_of(std::span<const RequestRun> runs) {
  const std::string text = format_requests(runs);
  if (text.size() <= kLongestWrittenRequests) return intern(text);
  std::int64_t requests = 0;
  std::uint64_t hash = 0;
  for (const RequestRun& run : runs) {
    requests += run.count;
    for (const std::int64_t part : {run.count, run.queries, run.keys}) hash = derive_seed(hash, part);
  }
  return make_digest(fmt::format("{}reqs", requests), hash);
}

}  // namespace attnbench
