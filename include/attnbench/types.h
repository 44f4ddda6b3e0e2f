/* Types shared by the kernel API (attention.h) and the plug-in ABI (plugin.h). Plain C. */
#ifndef ATTNBENCH_TYPES_H
#define ATTNBENCH_TYPES_H

#include <stddef.h>
#include <stdint.h>

#define ATTNBENCH_EXPORT __attribute__((visibility("default")))

typedef enum attnbench_status {
  ATTNBENCH_OK = 0,
  ATTNBENCH_UNSUPPORTED = 1,
  ATTNBENCH_OOM = 2,
  ATTNBENCH_ERROR = 3
} attnbench_status;

/* TF32 is stored as 32-bit floats, and multiplied at 10 bits of mantissa. Under E4M3, the 8-bit float without
 * infinities, Q, K and V have scales, O is bf16, and there is no backward pass. */
typedef enum attnbench_dtype {
  ATTNBENCH_F16 = 0,
  ATTNBENCH_BF16 = 1,
  ATTNBENCH_F32 = 2,
  ATTNBENCH_TF32 = 3,
  ATTNBENCH_E4M3 = 4
} attnbench_dtype;

/* Query i's diagonal is key i + seq_kv - seq (bottom-right) or key i (top-left). */
typedef enum attnbench_align { ATTNBENCH_BOTTOM_RIGHT = 0, ATTNBENCH_TOP_LEFT = 1 } attnbench_align;

/* The side of a block in a block-sparse mask. */
#define ATTNBENCH_MASK_BLOCK 128

/* What training adds to a mask. All zero is plain attention; whatever is set applies to every batch entry and
 * head, on top of `causal` and `window`. The pointers are memory of the device that runs the kernel. This
 * struct is embedded by value, so it never changes. */
typedef struct attnbench_pattern {
  /* Packed sequences: `sequences` + 1 token offsets that never fall, from 0 to seq. A query sees only the
   * keys of its own sequence. seq equals seq_kv, unless attnbench_options has kv_sequence_starts. The kernel
   * API also takes tokens that lie outside every sequence: they must be finite, and get zeros. */
  const int32_t* sequence_starts;
  int64_t sequences;
  /* [ceil(seq / 128), ceil(seq_kv / 128)] bytes; 0 hides a block. */
  const uint8_t* block_mask;
  /* [seq, seq_kv] bytes; 0 hides a pair. */
  const uint8_t* mask;
  /* The probability, below 1, of dropping a weight after the softmax. The rest are scaled up to match. */
  double dropout;
  uint64_t dropout_seed;
} attnbench_pattern;

/* A paged cache, for the forward pass. K and V are then [pages, kv_heads, page_size, channels], and their
 * batch_stride leads from page to page. Key j of sequence s is token j % page_size of page
 * table[s * table_stride + j / page_size]. A sequence is a batch entry, or with pattern.sequence_starts a
 * packed sequence of queries; those of batch entry b then start at s = b * pattern.sequences. Slots that hold
 * no key may be NaN. This struct is embedded by value, so it never changes. */
typedef struct attnbench_paging {
  int64_t page_size; /* in tokens; 0 is no paging */
  int64_t pages;
  const int32_t* table; /* device memory; entries past a sequence's last page are not read */
  int64_t table_width;  /* the entries in a sequence's row */
  int64_t table_stride;
  const int32_t* lengths; /* each sequence's keys, in device memory; cut to table_width * page_size */
} attnbench_paging;

/* The scales of a tensor in e4m3: a real value is the stored one times its scale. That of sequence s,
 * numbered as in attnbench_paging, and of KV head h is data[s * sequence_stride + h * head_stride]. Q's goes
 * by KV head too. Strides may be 0; scales must not be negative. This struct is embedded by value, so it
 * never changes. */
typedef struct attnbench_scale {
  const float* data; /* device memory; NULL is 1 */
  int64_t sequence_stride;
  int64_t head_stride;
} attnbench_scale;

/* The options that are newer than attnbench_params and attnbench_problem, which both point to it. It starts
 * with its size and only grows; a zero field means "off". */
typedef struct attnbench_options {
  size_t struct_bytes; /* sizeof(attnbench_options) */
  /* With pattern.sequence_starts: `sequences` + 1 offsets of each sequence's keys that never fall, from 0 to
   * seq_kv. A sequence then has its own query and key length, and causal_align places the diagonal within
   * each sequence. NULL means the queries' offsets. Device memory. */
  const int32_t* kv_sequence_starts;
  /* The channels of V, O and their gradients; 0 is head_dim. */
  int64_t v_head_dim;
  /* Each sequence's keys are cut into chunks of this many. A query sees only the chunk that holds its
   * diagonal. */
  int64_t chunk;
  /* Scaled scores become softcap * tanh(score / softcap), before any mask. */
  double softcap;
  /* [heads] logits, in device memory. Each joins the softmax of its query head as it is, and has no value. */
  const float* sinks;
  float* d_sinks; /* their gradient, which the backward pass writes; the kernel API also takes NULL */

  /* The next four are device memory, and only the kernel API has them. */

  /* [batch] each, for padded batches and static caches; either may be NULL. Keys before kv_starts, and from
   * kv_lengths on, are hidden, and may hold anything, NaN too. A bottom-right diagonal ends at the last
   * visible key, and chunks count from the first. Not for packed sequences. */
  const int32_t* kv_starts;
  const int32_t* kv_lengths;
  /* Stands for pattern.dropout_seed, so that a CUDA graph can replay with another. */
  const uint64_t* dropout_seed;
  /* The gradient of lse, laid out like it, which the backward pass takes in beside d_o. */
  const float* d_lse;

  /* The kernel API then ignores seq_kv and kv_sequence_starts. A plug-in still gets both, as if the
   * sequences' keys lay end to end. Not with masks, dropout, kv_starts or kv_lengths. */
  attnbench_paging paging;
  /* Non-zero: V is the first v_head_dim channels of K, for the forward pass. The kernel API then ignores v,
   * and a plug-in's v has k's address and strides. */
  int64_t mla;

  /* ATTNBENCH_E4M3 for K and V in e4m3 under f16 or bf16 queries, for the forward pass; 0 is `dtype`. */
  int64_t kv_dtype;
  /* Only a tensor in e4m3 has scales. Under `mla` V's are K's, and the kernel API ignores v_scale. */
  attnbench_scale q_scale;
  attnbench_scale k_scale;
  attnbench_scale v_scale;
} attnbench_options;

/* Element (b, h, t, c) is data[b * batch_stride + h * head_stride + t * token_stride + c].
 * Strides count elements. This struct is embedded by value, so it never changes. */
typedef struct attnbench_tensor {
  void* data;
  int64_t batch_stride;
  int64_t head_stride;
  int64_t token_stride;
} attnbench_tensor;

#endif
