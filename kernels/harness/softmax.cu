#include "common/element.cuh"
#include "common/grid_loop.cuh"
#include "geometry/pattern.hpp"
#include "harness/naive.hpp"
#include "ptx/warp.cuh"

namespace attnbench::kernels {
namespace {

// How the rows of all score matrices lie in memory.
struct ScoreRows {
  int64_t per_matrix;
  int64_t count;
  int64_t heads;
  int64_t row_stride;

  ScoreRows(const Problem& problem, int64_t stride)
      : per_matrix(is_packed(problem) ? problem.longest_sequence : problem.seq),
        count(problem.batch * larger<int64_t>(problem.sequences, 1) * problem.heads * per_matrix),
        heads(problem.heads),
        row_stride(stride) {}
};

// The plainest form of the kernels knows only the band. Patterns cost registers, and a softcap or sinks cost
// more.
struct Options {
  Pattern pattern;  // in packed tokens
  int64_t diagonal;
  int64_t chunk;
  float softcap;
  const float* sinks;

  explicit Options(const Problem& problem)
      : pattern(pattern_of(problem)),
        diagonal(problem.diagonal()),
        chunk(problem.chunk),
        softcap(static_cast<float>(problem.softcap)),
        sinks(static_cast<const float*>(problem.sink_logits.tensor.data)) {}
};

// kSize threads share a row: part of a warp, a warp, or a whole block.
template <int kSize>
struct Team {
  static constexpr int kBlockThreads = kSize > kWarpThreads ? kSize : kLoopThreads;
  static constexpr int kRows = kBlockThreads / kSize;

  template <bool kMax>
  static __device__ float reduce(float value) {
    constexpr int kLanes = smaller(kSize, kWarpThreads);
    value = kMax ? max_across<kLanes>(value) : sum_across<kLanes>(value);
    if constexpr (kSize > kWarpThreads) {
      constexpr int kWarps = kSize / kWarpThreads;
      __shared__ float by_warp[kWarps];
      if (threadIdx.x % kWarpThreads == 0) by_warp[threadIdx.x / kWarpThreads] = value;
      __syncthreads();
      value = by_warp[threadIdx.x % kWarps];
      value = kMax ? max_across<kWarps>(value) : sum_across<kWarps>(value);
    }
    return value;
  }
};

// One thread's share of a row.
template <typename T, int kTeam, bool kPatterned, bool kScored>
struct RowShare {
  static constexpr int kSize = Vector<T>::kSize;
  static constexpr int kStep = kTeam * kSize;
  using Floats = Vector<float, kSize>;

  const Options& options;
  const Pattern& pattern;
  int64_t row;
  int64_t offset;
  int length;  // with the padding; 0 past the last row
  Range seen;
  int origin = 0;  // the packed token of the matrix's first column
  int token;
  int64_t head_index = 0;

  __device__ RowShare(const ScoreRows& shape, const Options& of, int64_t first_row)
      : options(of), pattern(of.pattern) {
    row = first_row + int64_t{blockIdx.x} * Team<kTeam>::kRows + threadIdx.x / kTeam;
    const bool exists = row < shape.count;
    offset = row * shape.row_stride;
    length = exists ? static_cast<int>(shape.row_stride) : 0;
    token = static_cast<int>(row % shape.per_matrix);
    Range keys{0, pattern.band.columns};
    int band_row = token;  // the row of the whole batch's band that has this one's diagonal
    if constexpr (kPatterned) {
      head_index = row / shape.per_matrix;
      const Segments& segments = pattern.segments;
      if (segments.packed()) {
        const int64_t entry = head_index / shape.heads;
        const int64_t sequence = entry % segments.sequences;
        const Range queries{segments.row_starts[sequence], segments.row_starts[sequence + 1]};
        keys = {segments.column_starts[sequence], segments.column_starts[sequence + 1]};
        head_index = entry / segments.sequences * shape.heads + head_index % shape.heads;
        origin = keys.begin;
        token += queries.begin;
        const int ahead = segments.top_left ? keys.begin - queries.begin : keys.end - queries.end;
        band_row = token + ahead - static_cast<int>(options.diagonal);
        if (token >= queries.end) keys = {0, 0};
      }
    }
    seen = exists ? pattern.band.seen_by(band_row).within(keys).shifted(-origin) : Range{0, 0};
    if (kPatterned && options.chunk != 0) {
      const KeyRange own = chunk_around(band_row - origin + options.diagonal, options.chunk);
      seen =
          seen.within({static_cast<int>(own.begin), static_cast<int>(smaller<int64_t>(own.end, seen.end))});
    }
    if (seen.empty()) seen = {0, 0};
  }

  __device__ bool caps() const { return kScored && options.softcap != 0; }
  __device__ bool has_sink() const { return kScored && options.sinks != nullptr; }

  __device__ bool drops() const { return kPatterned && pattern.dropout.active(); }

  // What dropout multiplies a column by.
  __device__ float dropout_factor(int at) const {
    return pattern.dropout.keeps(head_index, token, origin + at) ? pattern.dropout.scale<float>() : 0.F;
  }

  __device__ bool shows(int at) const {
    return seen.holds(at) &&
           (!kPatterned || (pattern.live(token, origin + at) && pattern.pairs.shows(token, origin + at)));
  }

  static __device__ int column(int turn) { return threadIdx.x % kTeam * kSize + turn * kStep; }

  __device__ bool touches(int first) const { return first < seen.end && first + kSize > seen.begin; }

  __device__ Vector<T> fetch(const T* data, int first) const {
    return touches(first) ? *reinterpret_cast<const Vector<T>*>(data + offset + first) : Vector<T>{};
  }

  __device__ Floats widen(const Vector<T>& stored, int first, float hidden) const {
    Floats values;
#pragma unroll
    for (int i = 0; i < kSize; ++i) values.element[i] = static_cast<float>(stored.element[i]);
    const bool masked = kPatterned && (pattern.blocks.bytes != nullptr || pattern.pairs.bytes != nullptr);
    if (masked || first < seen.begin || first + kSize > seen.end) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) values.element[i] = shows(first + i) ? values.element[i] : hidden;
    }
    return values;
  }

  // As widen, for scores.
  __device__ Floats capped(const Vector<T>& stored, int first) const {
    Floats values = widen(stored, first, -kInfinity);
    if (!caps()) return values;
#pragma unroll
    for (int i = 0; i < kSize; ++i) {
      if (shows(first + i)) values.element[i] = options.softcap * tanhf(values.element[i] / options.softcap);
    }
    return values;
  }

  __device__ Floats load(const T* data, int first, float hidden) const {
    return widen(fetch(data, first), first, hidden);
  }

  template <typename Value>
  __device__ void store(T* data, int first, Value value) const {
    if (first >= length) return;
    Vector<T> stored;
#pragma unroll
    for (int i = 0; i < kSize; ++i) stored.element[i] = T(value(i));
    *reinterpret_cast<Vector<T>*>(data + offset + first) = stored;
  }
};

// Vectors of a row that a thread keeps in registers, so that memory is read once. The rest of a longer row
// is read again, from L2.
constexpr int kHeld = 4;

template <typename T, int kTeam, bool kPatterned, bool kScored>
__global__ void __launch_bounds__(Team<kTeam>::kBlockThreads, kPatterned || kTeam > 256 ? 1 : 0)
    softmax_kernel(ScoreRows shape, const __grid_constant__ Options options, int64_t first_row,
                   const T* scores, T* probabilities, T* dropped) {
  using Share = RowShare<T, kTeam, kPatterned, kScored>;
  const Share row(shape, options, first_row);
  if constexpr (!kScored) scores = probabilities;  // as they are without a softcap; it saves registers
  const auto load = [&](int first) { return row.capped(row.fetch(scores, first), first); };
  const float sink = row.has_sink() ? options.sinks[row.head_index % shape.heads] : -kInfinity;
  Vector<T> stored[kHeld];
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) stored[turn] = row.fetch(scores, row.column(turn));

  typename Share::Floats held[kHeld];
  float top = sink;
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) {
    held[turn] = row.capped(stored[turn], row.column(turn));
    for (const float score : held[turn].element) top = fmaxf(top, score);
  }
  for (int first = row.column(kHeld); first < row.seen.end; first += Share::kStep) {
    for (const float score : load(first).element) top = fmaxf(top, score);
  }
  top = Team<kTeam>::template reduce<true>(top);
  const bool blind = kPatterned ? top == -kInfinity : row.seen.empty();
  if (blind) top = 0.F;
  const auto weight = [top](float score) { return ptx::exp2((score - top) * kLog2E); };

  float sum = 0.F;
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) {
    if (row.column(turn) >= row.length) break;
    for (float& score : held[turn].element) sum += score = weight(score);
  }
  for (int first = row.column(kHeld); first < row.seen.end; first += Share::kStep) {
    for (const float score : load(first).element) sum += weight(score);
  }
  sum = Team<kTeam>::template reduce<false>(sum);
  if (row.has_sink()) sum += weight(sink);
  const float factor = blind ? 0.F : 1.F / sum;
  const auto store = [&](int first, auto probability) {
    if (!row.drops() || dropped != probabilities) row.store(probabilities, first, probability);
    if (row.drops())
      row.store(dropped, first, [&](int i) { return probability(i) * row.dropout_factor(first + i); });
  };

#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) {
    store(row.column(turn), [&](int i) { return held[turn].element[i] * factor; });
  }
  for (int first = row.column(kHeld); first < row.length; first += Share::kStep) {
    const auto again = load(first);
    store(first, [&](int i) { return weight(again.element[i]) * factor; });
  }
}

template <typename T, int kTeam, bool kPatterned, bool kScored>
__global__ void __launch_bounds__(Team<kTeam>::kBlockThreads, kPatterned || kTeam > 256 ? 1 : 0)
    gradient_kernel(ScoreRows shape, const __grid_constant__ Options options, int64_t first_row,
                    const T* scores, const T* probabilities, T* gradient, float* sink_terms) {
  using Share = RowShare<T, kTeam, kPatterned, kScored>;
  const Share row(shape, options, first_row);
  Vector<T> held[kHeld][2];
#pragma unroll
  for (int turn = 0; turn < kHeld; ++turn) {
    held[turn][0] = row.fetch(probabilities, row.column(turn));
    held[turn][1] = row.fetch(gradient, row.column(turn));
  }
  const auto for_each_vector = [&](auto visit_undropped) {
    const auto visit = [&](int first, const typename Share::Floats& p, typename Share::Floats dp) {
      if (row.drops()) {
#pragma unroll
        for (int i = 0; i < Share::kSize; ++i) dp.element[i] *= row.dropout_factor(first + i);
      }
      visit_undropped(first, p, dp);
    };
#pragma unroll
    for (int turn = 0; turn < kHeld; ++turn) {
      const int first = row.column(turn);
      if (first < row.length)
        visit(first, row.widen(held[turn][0], first, 0.F), row.widen(held[turn][1], first, 0.F));
    }
    for (int first = row.column(kHeld); first < row.length; first += Share::kStep) {
      visit(first, row.load(probabilities, first, 0.F), row.load(gradient, first, 0.F));
    }
  };

  float mean = 0.F;
  float weight = 0.F;
  for_each_vector([&](int, const auto& p, const auto& dp) {
#pragma unroll
    for (int i = 0; i < Share::kSize; ++i) {
      mean += p.element[i] * dp.element[i];
      weight += p.element[i];
    }
  });
  mean = Team<kTeam>::template reduce<false>(mean);
  if (row.has_sink()) {  // which has the weight that the keys leave
    __syncthreads();     // both sums go through the same shared memory
    weight = Team<kTeam>::template reduce<false>(weight);
    if (row.length > 0 && threadIdx.x % kTeam == 0) sink_terms[row.row] = (weight - 1.F) * mean;
  }
  for_each_vector([&](int first, auto p, const auto& dp) {
    if (row.caps()) {
      const auto uncapped = row.load(scores, first, 0.F);
#pragma unroll
      for (int i = 0; i < Share::kSize; ++i) {
        const float bent = tanhf(uncapped.element[i] / options.softcap);
        p.element[i] *= 1.F - bent * bent;
      }
    }
    row.store(gradient, first, [&](int i) { return p.element[i] * (dp.element[i] - mean); });
  });
}

constexpr int kSinkThreads = 512;

// A block a head, in a fixed order.
__global__ void sum_sink_terms_kernel(ScoreRows shape, const float* terms, float* d_sinks) {
  double sum = 0;
  for (int64_t i = threadIdx.x; i < shape.count / shape.heads; i += kSinkThreads)
    sum += terms[(i / shape.per_matrix * shape.heads + blockIdx.x) * shape.per_matrix + i % shape.per_matrix];
  const float total = Team<kSinkThreads>::reduce<false>(static_cast<float>(sum));
  if (threadIdx.x == 0) d_sinks[blockIdx.x] = total;
}

template <int kThreads, bool kKnowsPatterns, bool kKnowsScores = false>
struct Form {
  static constexpr int kTeam = kThreads;
  static constexpr bool kPatterned = kKnowsPatterns;
  static constexpr bool kScored = kKnowsScores;
};

// Calls launch(element, form, blocks, threads, options, first row) with the smallest team that holds a row.
template <typename Launch>
cudaError_t launch_over_rows(const Problem& problem, const ScoreRows& shape, Launch launch) {
  if (problem.seq > kMaxLength || problem.seq_kv > kMaxLength) return cudaErrorInvalidValue;
  const Options options(problem);
  with_storage_type(info_of(problem.dtype).output, [&]<typename T>(T element) {
    const auto launch_as = [&]<typename F>(F form) {
      constexpr int64_t kRowsAGrid = int64_t{1} << 30;
      const int64_t rows = shape.count;
      for (int64_t first = 0; first < rows; first += kRowsAGrid) {
        const int64_t blocks = ceil_div<int64_t>(smaller(rows - first, kRowsAGrid), Team<F::kTeam>::kRows);
        launch(element, form, static_cast<int>(blocks), Team<F::kTeam>::kBlockThreads, options, first);
      }
    };
    const int64_t threads = ceil_div<int64_t>(shape.row_stride, kHeld * Vector<T>::kSize);
    if (problem.softcap != 0 || problem.sinks) return launch_as(Form<128, true, true>{});
    if (options.pattern.segments.packed() || options.pattern.features() != 0 || problem.chunk != 0)
      return threads <= 32 ? launch_as(Form<32, true>{}) : launch_as(Form<128, true>{});
    if (threads <= 8) return launch_as(Form<8, false>{});
    if (threads <= 32) return launch_as(Form<32, false>{});
    if (threads <= 64) return launch_as(Form<64, false>{});
    if (threads <= 128) return launch_as(Form<128, false>{});
    if (threads <= 256) return launch_as(Form<256, false>{});
    return launch_as(Form<512, false>{});
  });
  return cudaGetLastError();
}

template <typename T>
__global__ void sum_groups_kernel(const T* per_head, attnbench_tensor out, int64_t batch, int64_t kv_heads,
                                  int64_t group, int64_t tokens, int64_t head_dim) {
  const int64_t head_size = tokens * head_dim;
  for (int64_t i = grid_thread(); i < batch * kv_heads * head_size; i += grid_threads()) {
    const int64_t head_index = i / head_size;
    const int64_t within = i % head_size;
    float sum = 0.F;
    for (int64_t member = 0; member < group; ++member) {
      sum += static_cast<float>(per_head[(head_index * group + member) * head_size + within]);
    }
    row_of<T>(out, head_index / kv_heads, head_index % kv_heads, within / head_dim)[within % head_dim] =
        T(sum);
  }
}

}  // namespace

cudaError_t masked_softmax(const Problem& problem, int64_t row_stride, const void* scores,
                           void* probabilities, void* dropped, cudaStream_t stream) {
  const ScoreRows shape(problem, row_stride);
  return launch_over_rows(
      problem, shape,
      [&]<typename T, typename F>(T, F, int blocks, int threads, const Options& options, int64_t first) {
        softmax_kernel<T, F::kTeam, F::kPatterned, F::kScored>
            <<<blocks, threads, 0, stream>>>(shape, options, first, static_cast<const T*>(scores),
                                             static_cast<T*>(probabilities), static_cast<T*>(dropped));
      });
}

cudaError_t softmax_gradient(const Problem& problem, int64_t row_stride, const void* scores,
                             const void* probabilities, void* gradient, float* sink_terms,
                             cudaStream_t stream) {
  const ScoreRows shape(problem, row_stride);
  const cudaError_t status = launch_over_rows(
      problem, shape,
      [&]<typename T, typename F>(T, F, int blocks, int threads, const Options& options, int64_t first) {
        gradient_kernel<T, F::kTeam, F::kPatterned, F::kScored><<<blocks, threads, 0, stream>>>(
            shape, options, first, static_cast<const T*>(scores), static_cast<const T*>(probabilities),
            static_cast<T*>(gradient), sink_terms);
      });
  if (status != cudaSuccess || !problem.sinks) return status;
  sum_sink_terms_kernel<<<problem.heads, kSinkThreads, 0, stream>>>(
      shape, sink_terms, static_cast<float*>(problem.d_sinks.tensor.data));
  return cudaGetLastError();
}

cudaError_t sum_head_groups(const void* per_head, const TensorView& out, int64_t group, cudaStream_t stream) {
  with_storage_type(out.dtype, [&]<typename T>(T) {
    sum_groups_kernel<<<loop_blocks(row_count(out) * out.head_dim), kLoopThreads, 0, stream>>>(
        static_cast<const T*>(per_head), out.tensor, out.batch, out.heads, group, out.tokens, out.head_dim);
  });
  return cudaGetLastError();
}

}  // namespace attnbench::kernels
