/* attnbench's fused attention kernels as a library. Plain C, for C, C++ and ctypes.
 *
 * Every call works on the current CUDA device, only enqueues work and allocates nothing, so it can be
 * captured in a CUDA graph. Structs start with their size and only grow; a zero field means "off". */
#ifndef ATTNBENCH_ATTENTION_H
#define ATTNBENCH_ATTENTION_H

#include "attnbench/types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Tensors need a 16-byte aligned base and strides that are multiples of 16 bytes. A stride may be zero
 * only along an axis of extent 1. A query that sees no key gives zeros, and zero gradients. */
typedef struct attnbench_params {
  size_t struct_bytes; /* sizeof(attnbench_params) */
  int64_t batch;
  int64_t heads;
  int64_t kv_heads; /* divides heads; query head h reads KV head h / (heads / kv_heads) */
  int64_t seq;
  int64_t seq_kv;
  int64_t head_dim;      /* a multiple of 8 (16 in e4m3) up to 256, as is v_head_dim; with mla, 576 and 512 */
  int64_t window;        /* a query sees keys less than this far from its diagonal; 0 is no limit */
  int32_t dtype;         /* attnbench_dtype */
  int32_t causal;        /* non-zero hides the keys past the diagonal */
  int32_t causal_align;  /* attnbench_align */
  int32_t deterministic; /* non-zero makes the gradients bit-identical from call to call */
  double scale;          /* positive; 0 is 1 / sqrt(head_dim) */
  const char* variant;   /* NULL picks the best kernel; else "sm80" or a name from attnbench_variant_name */

  attnbench_tensor q; /* [batch, heads, seq, head_dim] */
  attnbench_tensor k; /* [batch, kv_heads, seq_kv, head_dim] */
  attnbench_tensor v; /* as k, but for options->v_head_dim */
  attnbench_tensor o; /* as q, likewise; the forward pass writes it and the backward pass reads it */
  float* lse;         /* dense [batch, heads, seq] log-sum-exp, used like o; may be NULL for inference */

  attnbench_tensor d_o; /* backward only: the output's gradient, and the three results */
  attnbench_tensor d_q;
  attnbench_tensor d_k;
  attnbench_tensor d_v;

  attnbench_pattern pattern;        /* planning only asks whether its pointers are null */
  const attnbench_options* options; /* may be NULL; of its pointers too, planning only asks that */
} attnbench_params;

/* The library writes only the fields that lie within struct_bytes, and zeroes those that it does not know. */
typedef struct attnbench_plan {
  size_t struct_bytes;    /* sizeof(attnbench_plan), set by the caller */
  size_t workspace_bytes; /* 256-byte aligned scratch; it need not be cleared and holds nothing afterwards */
  char variant[64];       /* the kernel that will run */
} attnbench_plan;

/* What a call with these params needs. Reads the sizes and options, not the tensors. */
ATTNBENCH_EXPORT attnbench_status attnbench_plan_forward(const attnbench_params* params,
                                                         attnbench_plan* plan);
ATTNBENCH_EXPORT attnbench_status attnbench_plan_backward(const attnbench_params* params,
                                                          attnbench_plan* plan);

/* `stream` is a cudaStream_t. */
ATTNBENCH_EXPORT attnbench_status attnbench_forward(const attnbench_params* params, void* workspace,
                                                    size_t workspace_bytes, void* stream);
ATTNBENCH_EXPORT attnbench_status attnbench_backward(const attnbench_params* params, void* workspace,
                                                     size_t workspace_bytes, void* stream);

/* Why this thread's last call did not return ATTNBENCH_OK. */
ATTNBENCH_EXPORT const char* attnbench_last_error(void);

/* The compiled variants, for index 0, 1, ... until NULL. Needs no GPU. A variant names the kernel of one
 * pass and leaves the other pass to the automatic choice; "sm80" binds both. */
ATTNBENCH_EXPORT const char* attnbench_variant_name(size_t index);

#ifdef __cplusplus
}
#endif

#endif
