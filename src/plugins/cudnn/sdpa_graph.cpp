#include "plugins/cudnn/sdpa_graph.hpp"

#include <cudnn_frontend.h>

#include <algorithm>
#include <bit>
#include <future>
#include <limits>
#include <numeric>
#include <unordered_map>
#include <vector>

#include "plugins/cudnn/batch.hpp"

namespace attnbench::cudnn {
namespace {

namespace fe = cudnn_frontend;
using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

constexpr int64_t kSavedId = 1;          // the other tensors' ids follow it
constexpr int64_t kTokenMultiple = 128;  // cuDNN's backward kernels write whole tiles of their workspace
constexpr int kTuningRounds = 4;         // the first one also loads the kernels
constexpr float kWeightScale = 256;      // the largest power of two that leaves a weight of 1 within e4m3

using DeviceMemory = std::unique_ptr<void, cudaError_t (*)(void*)>;
using Event = std::unique_ptr<CUevent_st, cudaError_t (*)(cudaEvent_t)>;

bool means_declined(fe::error_t& status) {
  const fe::error_code_t code = status.get_code();
  return code == fe::error_code_t::GRAPH_NOT_SUPPORTED || code == fe::error_code_t::HEURISTIC_QUERY_FAILED ||
         code == fe::error_code_t::GRAPH_EXECUTION_PLAN_CREATION_FAILED ||
         status.get_message().find("NOT_SUPPORTED") != std::string::npos;
}

void check(fe::error_t status) {
  if (status.is_good()) return;
  if (means_declined(status)) throw Declined(status.get_message());
  throw std::runtime_error(status.get_message());
}

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

static_assert(info_of(Dtype::kF16).codes.cudnn == CUDNN_DATA_HALF);
static_assert(info_of(Dtype::kBf16).codes.cudnn == CUDNN_DATA_BFLOAT16);
static_assert(info_of(Dtype::kE4m3).codes.cudnn == CUDNN_DATA_FP8_E4M3);

fe::DataType_t data_type_of(Dtype dtype) {
  return cudnn_frontend::detail::convert_from_cudnn_type(
      static_cast<cudnnDataType_t>(info_of(dtype).codes.cudnn));
}

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device));
  return device;
}

// Times launches with a cold L2, as the benchmark will. The flush also covers the host's time to launch.
class ColdTimer {
 public:
  explicit ColdTimer(cudaStream_t stream) : stream_(stream) {
    int l2_bytes = 0;
    check(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, current_device()));
    void* address = nullptr;
    // A case that leaves no room for the flush is far larger than L2, and needs none.
    if (cudaMalloc(&address, 4 * static_cast<size_t>(l2_bytes)) == cudaSuccess) {
      flush_.reset(address);
      flush_bytes_ = 4 * static_cast<size_t>(l2_bytes);
    }
    cudaGetLastError();
  }

  // Infinite if `launch` returns an error.
  template <typename Launch>
  float time_ms(const Launch& launch) const {
    if (flush_) check(cudaMemsetAsync(flush_.get(), 0, flush_bytes_, stream_));
    check(cudaEventRecord(start_.get(), stream_));
    const bool launched = launch().is_good();
    check(cudaEventRecord(stop_.get(), stream_));
    check(cudaEventSynchronize(stop_.get()));
    float ms = 0;
    check(cudaEventElapsedTime(&ms, start_.get(), stop_.get()));
    return launched ? ms : std::numeric_limits<float>::infinity();
  }

 private:
  static Event make_event() {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event));
    return {event, cudaEventDestroy};
  }

  cudaStream_t stream_;
  DeviceMemory flush_{nullptr, cudaFree};
  size_t flush_bytes_ = 0;
  Event start_ = make_event();
  Event stop_ = make_event();
};

// Empty for a null pointer.
std::vector<int32_t> download_starts(const int32_t* starts, int64_t sequences) {
  if (starts == nullptr) return {};
  std::vector<int32_t> copy(sequences + 1);
  check(cudaMemcpy(copy.data(), starts, copy.size() * sizeof(int32_t), cudaMemcpyDeviceToHost));
  return copy;
}

// Dense [sequences, width].
std::vector<int32_t> download_table(const PageTable& table, int64_t sequences) {
  std::vector<int32_t> copy(sequences * table.width);
  const size_t row_bytes = table.width * sizeof(int32_t);
  check(cudaMemcpy2D(copy.data(), row_bytes, table.entries, table.stride * sizeof(int32_t), row_bytes,
                     sequences, cudaMemcpyDeviceToHost));
  return copy;
}

// cuDNN 9.19 accepts a head_dim of 256 there, in pages or not, and then faults.
void decline_faulting_fp8(const Problem& problem) {
  int major = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, current_device()));
  if (major == 9 && (std::max(problem.head_dim, problem.value_dim()) > 128 || is_paged(problem)))
    throw Declined("is not given pages or head sizes over 128 in e4m3 on Hopper, where 9.19 has faulted");
}

Batch batch_of(const Problem& problem) {
  if (!is_packed(problem)) return dense_batch(problem);
  const std::vector<int32_t> queries = download_starts(problem.sequence_starts, problem.sequences);
  const std::vector<int32_t> keys = download_starts(problem.kv_sequence_starts, problem.sequences);
  // A server knows that a step only decodes; a training run cannot count on equal lengths.
  const bool serves = is_paged(problem) || !keys.empty();
  Batch batch = packed_batch(problem, Sequences(queries, keys), serves);
  if (batch.queries.is_ragged && problem.layout != Layout::kBshd)
    throw Declined("takes packed sequences only in bshd");
  return batch;
}

// In whole tiles.
int64_t total_tokens(const Side& side) {
  const int64_t tokens = std::accumulate(side.lengths.begin(), side.lengths.end(), int64_t{0});
  return (tokens + kTokenMultiple - 1) / kTokenMultiple * kTokenMultiple;
}

fe::DiagonalAlignment_t alignment_of(const Band& band) {
  return band.bottom_right ? fe::DiagonalAlignment_t::BOTTOM_RIGHT : fe::DiagonalAlignment_t::TOP_LEFT;
}

// The forward and backward attributes have the same setters but no common base.
template <typename Attributes>
Attributes scaled_and_masked(const Problem& problem, const Band& band) {
  Attributes attributes;
  attributes.set_name("attention").set_attn_scale(static_cast<float>(problem.softmax_scale()));
  if (problem.softcap != 0) return attributes;  // a score modifier must apply the band itself
  attributes.set_diagonal_alignment(alignment_of(band));
  if (band.left) attributes.set_diagonal_band_left_bound(static_cast<int>(*band.left));
  if (band.right) attributes.set_diagonal_band_right_bound(static_cast<int>(*band.right));
  return attributes;
}

class Graph final : public SdpaGraph {
 public:
  Graph(cudnnHandle_t handle, const Problem& problem)
      : handle_(handle), problem_(problem), batch_(batch_of(problem)) {
    problem_.batch = batch_.size();
    problem_.seq = batch_.queries.longest;
    problem_.seq_kv = batch_.keys.longest;
    graph_->set_io_data_type(data_type_of(problem.dtype))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  void build_forward() {
    if (problem_.dtype == Dtype::kE4m3) decline_faulting_fp8(problem_);
    const bool training = has_backward(problem_);
    auto attributes = scaled_and_masked<fe::graph::SDPA_attributes>(problem_, batch_.band);
    add_pattern(attributes);
    add_score_options(attributes);
    attributes.set_generate_stats(training);
    if (is_paged(problem_)) add_page_tables(attributes);
    const Tensor q = as_queries(input("q"), problem_.q);
    const Tensor k = as_keys(input("k"), problem_.k);
    const Tensor v = as_keys(input("v"), problem_.v);
    if (problem_.dtype == Dtype::kE4m3) {
      add_fp8_attention(q, k, v, attributes);
    } else {
      const auto [o, statistics] = graph_->sdpa(q, k, v, attributes);
      as_queries(o, problem_.o)->set_output(true);
      if (training) as_statistics(statistics)->set_output(true);
    }
    compile();
  }

  void build_backward() {
    auto attributes = scaled_and_masked<fe::graph::SDPA_backward_attributes>(problem_, batch_.band);
    add_pattern(attributes);
    add_score_options(attributes);
    if (problem_.sinks) {
      const Tensor d_sinks = as_sinks(input("d_sinks"), problem_.d_sinks);
      d_sinks->set_output(true);
      attributes.set_dsink_token(d_sinks);
    }
    if (cap_)
      attributes.set_score_mod_bprop([this](auto graph, Tensor gradient) {
        return softcap_.backward(std::move(graph), std::move(gradient), cap_);
      });
    attributes.set_deterministic_algorithm(problem_.deterministic);
    if (batch_.queries.is_ragged) {  // or its workspace is sized, and zeroed, for the padded batch
      attributes.set_max_total_seq_len_q(total_tokens(batch_.queries))
          .set_max_total_seq_len_kv(total_tokens(batch_.keys));
    }
    const auto [d_q, d_k, d_v] = graph_->sdpa_backward(
        as_queries(input("q"), problem_.q), as_keys(input("k"), problem_.k), as_keys(input("v"), problem_.v),
        as_queries(input("o"), problem_.o), as_queries(input("d_o"), problem_.d_o),
        as_statistics(input("statistics")), attributes);
    as_queries(d_q, problem_.d_q)->set_output(true);
    as_keys(d_k, problem_.d_k)->set_output(true);
    as_keys(d_v, problem_.d_v)->set_output(true);
    compile();
  }

  size_t workspace_bytes() const override {
    int64_t most_bytes = 0;
    for (const int64_t engine : engines_) {
      int64_t bytes = 0;
      check(graph_->get_workspace_size_plan_at_index(engine, bytes));
      most_bytes = std::max(most_bytes, bytes);
    }
    return static_cast<size_t>(most_bytes);
  }

  std::string engine_name() const override {
    std::string name;
    check(graph_->get_plan_name_at_index(engines_.front(), name));
    return name;
  }

  void enqueue(void* saved, void* workspace) override { check(execute(engines_.front(), saved, workspace)); }

  void tune(void* saved, void* workspace) override {
    if (engines_.size() > 1) {
      cudaStream_t stream = nullptr;
      cudnnGetStream(handle_, &stream);
      const ColdTimer timer(stream);
      std::vector<float> best_ms(engines_.size(), std::numeric_limits<float>::infinity());
      for (int round = 0; round < kTuningRounds; ++round) {
        for (size_t i = 0; i < engines_.size(); ++i) {
          const float ms = timer.time_ms([&] { return execute(engines_[i], saved, workspace); });
          best_ms[i] = std::min(best_ms[i], ms);
        }
      }
      std::swap(engines_.front(), engines_[std::ranges::min_element(best_ms) - best_ms.begin()]);
    }
    enqueue(saved, workspace);
  }

 private:
  fe::error_t execute(int64_t engine, void* saved, void* workspace) {
    if (has_backward(problem_) || problem_.dtype == Dtype::kE4m3) addresses_[kSavedId] = saved;
    return graph_->execute_plan_at_index(handle_, addresses_, workspace, engine);
  }

  Tensor input(const char* name) { return graph_->tensor(fe::graph::Tensor_attributes().set_name(name)); }

  int64_t id_for(void* address) {
    const int64_t id = kSavedId + 1 + std::ssize(addresses_);
    addresses_[id] = address;
    return id;
  }

  template <typename Value>
  Value* upload(const std::vector<Value>& values) {
    void* address = nullptr;
    check(cudaMalloc(&address, values.size() * sizeof(Value)));
    constants_.emplace_back(address, cudaFree);
    check(cudaMemcpy(address, values.data(), values.size() * sizeof(Value), cudaMemcpyHostToDevice));
    return static_cast<Value*>(address);
  }

  Tensor as_array(const Tensor& node, const void* address, fe::DataType_t type, int64_t count) {
    node->set_uid(id_for(const_cast<void*>(address)))
        .set_data_type(type)
        .set_dim({count, 1, 1, 1})
        .set_stride({1, 1, 1, 1});
    return node;
  }

  template <typename Integer>
  Tensor constant(const char* name, const std::vector<Integer>& values) {
    const auto type = sizeof(Integer) == sizeof(int32_t) ? fe::DataType_t::INT32 : fe::DataType_t::INT64;
    return as_array(input(name), upload(values), type, std::ssize(values));
  }

  // A null address stands for `otherwise`.
  Tensor as_scalar(const Tensor& node, const float* address, float otherwise = 1) {
    return as_array(node, address != nullptr ? address : upload<float>({otherwise}), fe::DataType_t::FLOAT,
                    1);
  }

  // O goes to the saved memory, in e4m3. It keeps V's units, in which it cannot overflow.
  void add_fp8_attention(const Tensor& q, const Tensor& k, const Tensor& v,
                         const fe::graph::SDPA_attributes& attributes) {
    const auto [o, statistics, largest_weight, largest_output] = graph_->sdpa_fp8(
        q, k, v, as_scalar(input("descale_q"), problem_.q_scale.data),
        as_scalar(input("descale_k"), problem_.k_scale.data), as_scalar(input("descale_v"), nullptr),
        as_scalar(input("descale_s"), nullptr, 1 / kWeightScale),
        as_scalar(input("scale_s"), nullptr, kWeightScale), as_scalar(input("scale_o"), nullptr), attributes);
    lay_out(o, problem_.o, batch_.queries)->set_uid(kSavedId).set_output(true);
    as_scalar(largest_weight, nullptr)->set_output(true);
    as_scalar(largest_output, nullptr)->set_output(true);
  }

  void add_page_tables(fe::graph::SDPA_attributes& attributes) {
    if (!std::has_single_bit(static_cast<uint64_t>(problem_.page_size)))
      throw Declined("takes only pages whose size is a power of two");
    const PageTable& table = problem_.page_table;
    std::vector<int32_t> entries = download_table(table, problem_.batch);
    repeat_last_pages(entries, batch_.keys, problem_.page_size);
    const int32_t* address = upload(entries);
    const auto as_table = [&](const char* name) {
      Tensor node = as_array(input(name), address, fe::DataType_t::INT32, problem_.batch);
      node->set_dim({problem_.batch, 1, table.width, 1}).set_stride({table.width, table.width, 1, 1});
      return node;
    };
    // The longest length that it is told of must end in the table's last page.
    const int64_t longest = std::max(problem_.seq_kv, (table.width - 1) * problem_.page_size + 1);
    attributes.set_paged_attention_k_table(as_table("k_table"))
        .set_paged_attention_v_table(as_table("v_table"))
        .set_paged_attention_max_seq_len_kv(static_cast<int>(longest));
  }

  template <typename Attributes>
  void add_pattern(Attributes& attributes) {
    if (has_dropout(problem_)) {
      attributes.set_dropout(static_cast<float>(problem_.dropout),
                             constant<int64_t>("seed", {static_cast<int64_t>(problem_.dropout_seed)}),
                             constant<int64_t>("offset", {0}));
    }
    if (!batch_.needs_lengths) return;
    attributes.set_padding_mask(true)
        .set_seq_len_q(constant("seq", batch_.queries.lengths))
        .set_seq_len_kv(constant("seq_kv", batch_.keys.lengths));
  }

  template <typename Attributes>
  void add_score_options(Attributes& attributes) {
    if (problem_.sinks) attributes.set_sink_token(as_sinks(input("sinks"), problem_.sink_logits));
    if (problem_.softcap == 0) return;
    cap_ = graph_->tensor(fe::graph::Tensor_attributes(static_cast<float>(problem_.softcap)));
    const Band band = batch_.band;
    // cuDNN declines this itself where it knows of the band.
    if (problem_.seq > problem_.seq_kv && (band.left || band.bottom_right))
      throw Declined("needs a key for every query");
    attributes.set_score_mod([this, band](const auto& graph, Tensor scores) {
      return fe::graph::attn::score_modifiers::sliding_window_mask(
          graph, softcap_.forward(graph, std::move(scores), cap_), alignment_of(band), band.left, band.right,
          problem_.seq, problem_.seq_kv, nullptr, nullptr);
    });
  }

  // In elements.
  Tensor ragged_offsets(const Side& side, int64_t token_stride) {
    std::vector<int32_t> offsets = {0};
    for (const int32_t length : side.lengths) {
      const int64_t end = offsets.back() + length * token_stride;
      if (end > std::numeric_limits<int32_t>::max())
        throw Declined("takes packed tensors of under 2^31 elements");
      offsets.push_back(static_cast<int32_t>(end));
    }
    return constant("offsets", offsets);
  }

  Tensor lay_out(const Tensor& node, const TensorView& view, const Side& side) {
    const attnbench_tensor& tensor = view.tensor;
    if (side.is_ragged) node->set_ragged_offset(ragged_offsets(side, tensor.token_stride));
    const int64_t batch_stride =
        is_packed(problem_) ? side.longest * tensor.token_stride : tensor.batch_stride;
    node->set_dim({problem_.batch, view.heads, side.longest, view.head_dim})
        .set_stride({batch_stride, tensor.head_stride, tensor.token_stride, 1});
    return node;
  }

  Tensor as_queries(const Tensor& node, const TensorView& view) {
    node->set_uid(id_for(view.tensor.data));
    return lay_out(node, view, batch_.queries);
  }

  Tensor as_keys(const Tensor& node, const TensorView& view) {
    const attnbench_tensor& tensor = view.tensor;
    node->set_uid(id_for(tensor.data));
    if (!is_paged(problem_)) return lay_out(node, view, batch_.keys);
    node->set_dim({view.batch, view.heads, view.tokens, view.head_dim})
        .set_stride({tensor.batch_stride, tensor.head_stride, tensor.token_stride, 1});
    return node;
  }

  Tensor as_sinks(const Tensor& node, const TensorView& view) {
    node->set_uid(id_for(view.tensor.data))
        .set_data_type(fe::DataType_t::FLOAT)
        .set_dim({1, problem_.heads, 1, 1})
        .set_stride({problem_.heads, 1, 1, 1});
    return node;
  }

  Tensor as_statistics(const Tensor& node) const {
    node->set_uid(kSavedId)
        .set_data_type(fe::DataType_t::FLOAT)
        .set_dim({problem_.batch, problem_.heads, problem_.seq, 1})
        .set_stride({problem_.heads * problem_.seq, problem_.seq, 1, 1});
    return node;
  }

  // Each engine takes a run of NVRTC, so they are compiled side by side.
  void compile() {
    check(graph_->validate());
    check(graph_->build_operation_graph(handle_));
    check(graph_->create_execution_plans({fe::HeurMode_t::A}));
    check(graph_->check_support());
    std::vector<std::future<fe::error_t>> builds;
    for (int64_t engine = 0; engine < graph_->get_execution_plan_count(); ++engine) {
      builds.push_back(std::async(std::launch::async, [this, engine, device = current_device()] {
        check(cudaSetDevice(device));
        return graph_->build_plan_at_index(engine);
      }));
    }
    std::string first_refusal;
    for (int64_t engine = 0; engine < std::ssize(builds); ++engine) {
      fe::error_t status = builds[engine].get();
      if (status.is_good()) engines_.push_back(engine);
      if (first_refusal.empty()) first_refusal = status.get_message();
    }
    if (engines_.empty()) throw Declined(first_refusal);
  }

  cudnnHandle_t handle_;
  Problem problem_;  // with the extents of batch_
  Batch batch_;
  std::vector<DeviceMemory> constants_;
  std::shared_ptr<fe::graph::Graph> graph_ = std::make_shared<fe::graph::Graph>();
  fe::graph::attn::score_modifiers::Softcap softcap_;
  Tensor cap_;
  std::unordered_map<int64_t, void*> addresses_;
  std::vector<int64_t> engines_;  // indices of the plans that compiled; the first one runs
};

}  // namespace

std::unique_ptr<SdpaGraph> build_forward(cudnnHandle_t handle, const Problem& problem) {
  auto graph = std::make_unique<Graph>(handle, problem);
  graph->build_forward();
  return graph;
}

std::unique_ptr<SdpaGraph> build_backward(cudnnHandle_t handle, const Problem& problem) {
  auto graph = std::make_unique<Graph>(handle, problem);
  graph->build_backward();
  return graph;
}

}  // namespace attnbench::cudnn
