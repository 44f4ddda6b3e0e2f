/* The plug-in ABI: how attnbench calls an attention kernel that lives in another shared library. Plain C.
 *
 * A plug-in exports attnbench_get_plugin. For each case the host calls, from one thread:
 *
 *     plan, prepare, (forward | backward | deliver | collect)..., release
 *
 * Structs start with their size and only grow; a zero field means "off". */
#ifndef ATTNBENCH_PLUGIN_H
#define ATTNBENCH_PLUGIN_H

#include <string.h>

#include "attnbench/types.h"

#ifdef __cplusplus
extern "C" {
#endif

#define ATTNBENCH_PLUGIN_ABI_VERSION 1

typedef enum attnbench_device_kind { ATTNBENCH_CUDA = 0, ATTNBENCH_CPU = 1 } attnbench_device_kind;

/* What is timed. Under ATTNBENCH_FWD nothing need be saved. Under the other two, forward saves what
 * backward needs, and under ATTNBENCH_BWD backward may be called many times after one forward. */
typedef enum attnbench_pass { ATTNBENCH_FWD = 0, ATTNBENCH_BWD = 1, ATTNBENCH_FWD_BWD = 2 } attnbench_pass;

typedef enum attnbench_layout { ATTNBENCH_BSHD = 0, ATTNBENCH_BHSD = 1 } attnbench_layout;

/* A case that needs a feature the plug-in does not declare is `unsupported`, and the plug-in is not called.
 * With none of the bits from CAUSAL on, it gets unmasked, dense bshd cases with equal lengths and heads. */
typedef enum attnbench_feature {
  ATTNBENCH_FEATURE_CUDA = 1 << 0,
  ATTNBENCH_FEATURE_CPU = 1 << 1,
  ATTNBENCH_FEATURE_F16 = 1 << 2,
  ATTNBENCH_FEATURE_BF16 = 1 << 3,
  ATTNBENCH_FEATURE_F32 = 1 << 4,
  ATTNBENCH_FEATURE_TF32 = 1 << 5,
  ATTNBENCH_FEATURE_CAUSAL = 1 << 6,
  ATTNBENCH_FEATURE_WINDOW = 1 << 7,
  ATTNBENCH_FEATURE_UNEQUAL_LENGTHS = 1 << 8, /* seq_kv != seq, with the diagonal ending bottom-right */
  ATTNBENCH_FEATURE_TOP_LEFT = 1 << 9,
  ATTNBENCH_FEATURE_GROUPED_HEADS = 1 << 10, /* kv_heads < heads */
  ATTNBENCH_FEATURE_STRIDES = 1 << 11,       /* bhsd, and gaps between any tensor's tokens */
  ATTNBENCH_FEATURE_DETERMINISTIC = 1 << 12, /* bit-identical results on request */
  ATTNBENCH_FEATURE_LENGTHS = 1 << 13,       /* packed sequences */
  ATTNBENCH_FEATURE_BLOCK_MASK = 1 << 14,
  ATTNBENCH_FEATURE_MASK = 1 << 15,
  ATTNBENCH_FEATURE_DROPOUT = 1 << 16, /* with attnbench's generator, so that the results can be checked */
  ATTNBENCH_FEATURE_OWN_DROPOUT = 1 << 17, /* with any other; its masks are checked by their statistics */
  ATTNBENCH_FEATURE_SCALE = 1 << 18,       /* a scale other than 1 / sqrt(head_dim) */
  ATTNBENCH_FEATURE_KV_LENGTHS = 1 << 19,  /* options->kv_sequence_starts */
  ATTNBENCH_FEATURE_V_HEAD_DIM = 1 << 20,  /* this and the next three are the options of those names */
  ATTNBENCH_FEATURE_SOFTCAP = 1 << 21,
  ATTNBENCH_FEATURE_SINKS = 1 << 22,
  ATTNBENCH_FEATURE_CHUNK = 1 << 23,
  ATTNBENCH_FEATURE_PAGES = 1 << 24, /* options->paging */
  ATTNBENCH_FEATURE_MLA = 1 << 25,
  ATTNBENCH_FEATURE_E4M3 = 1 << 26,    /* the dtype, with the three scales in `options` */
  ATTNBENCH_FEATURE_KV_E4M3 = 1 << 27, /* options->kv_dtype, with k_scale and v_scale */
  /* It takes one scale a tensor, and so is checked only on inputs whose sequences and heads share theirs.
   * Those keep their values from prepare on. */
  ATTNBENCH_FEATURE_SCALAR_SCALES = 1 << 28
} attnbench_feature;

/* A query that sees no key gives zeros, and zero gradients. Tensors start on 256-byte boundaries, except that
 * in a layer K and V follow Q within each token of one matrix, and their gradients likewise. */
typedef struct attnbench_problem {
  size_t struct_bytes;
  int64_t batch;
  int64_t heads;
  int64_t kv_heads; /* divides heads; query head h reads KV head h / (heads / kv_heads) */
  int64_t seq;
  int64_t seq_kv;
  int64_t head_dim;
  int64_t window;        /* a query sees keys less than this far from its diagonal; 0 is no limit */
  int32_t dtype;         /* attnbench_dtype */
  int32_t causal;        /* non-zero hides the keys past the diagonal */
  int32_t causal_align;  /* attnbench_align */
  int32_t deterministic; /* non-zero: every call must give the same bits */
  int32_t pass;          /* attnbench_pass */
  int32_t layout;        /* attnbench_layout; the strides say the same */
  double scale;

  attnbench_tensor q;   /* [batch, heads, seq, head_dim] */
  attnbench_tensor k;   /* [batch, kv_heads, seq_kv, head_dim] */
  attnbench_tensor v;   /* as k, but for options->v_head_dim */
  attnbench_tensor o;   /* as q, likewise; forward writes it, and backward may read it */
  attnbench_tensor d_o; /* the output's gradient and the three results; zero under ATTNBENCH_FWD */
  attnbench_tensor d_q;
  attnbench_tensor d_k;
  attnbench_tensor d_v;

  attnbench_pattern pattern;        /* unlike the tensors, its memory can be read from plan on */
  int64_t longest_sequence;         /* of a packed batch, in queries */
  const attnbench_options* options; /* never NULL, where struct_bytes reaches this far */
  int64_t longest_kv_sequence;      /* of a packed batch, in keys */
} attnbench_problem;

/* One value of `--knob NAME=VALUE,...`, as it was typed. */
typedef struct attnbench_knob {
  const char* name;
  const char* value;
} attnbench_knob;

/* One per case, plug-in and combination of knobs, passed to every callback. No address in it changes from
 * prepare to release. */
typedef struct attnbench_call {
  size_t struct_bytes;
  void* user;          /* attnbench_plugin.user */
  int32_t device_kind; /* attnbench_device_kind */
  int32_t device_index;
  void* stream; /* the cudaStream_t that all work goes on; NULL on the CPU */
  const attnbench_problem* problem;
  void* saved;      /* keeps its contents from forward to backward; NULL during plan */
  void* scratch;    /* holds nothing from one call to the next; NULL during plan */
  const char* name; /* the name it runs under, so that one library can hold several kernels */

  /* The plug-in writes the fields from here to `message`. */
  void* state;          /* anything it wants to keep until release */
  size_t saved_bytes;   /* set by plan */
  size_t scratch_bytes; /* set by plan */
  size_t own_bytes;     /* the peak of the device memory that it allocates itself; on OOM, what it needed */
  char variant[64];     /* the kernel that runs, for the result row */
  char message[4096];   /* why a callback did not return ATTNBENCH_OK */

  const attnbench_knob* knobs; /* read them with attnbench_knob_value */
  size_t knob_count;

  /* For a plug-in with `collect`. Set by plan, if struct_bytes covers it: in this case the results go
   * straight into the problem's tensors, so collect and deliver are not called. */
  int64_t writes_in_place;
} attnbench_call;

/* The text of one of the plug-in's knobs in this call, or `otherwise` if the run does not set it. */
static inline const char* attnbench_knob_value(const attnbench_call* call, const char* name,
                                               const char* otherwise) {
  size_t index = 0;
  if (call->struct_bytes < offsetof(attnbench_call, knob_count) + sizeof(size_t)) return otherwise;
  for (; index < call->knob_count; ++index) {
    if (strcmp(call->knobs[index].name, name) == 0) return call->knobs[index].value;
  }
  return otherwise;
}

typedef attnbench_status (*attnbench_callback)(attnbench_call* call);

typedef struct attnbench_plugin {
  size_t struct_bytes;  /* sizeof(attnbench_plugin) */
  uint32_t abi_version; /* ATTNBENCH_PLUGIN_ABI_VERSION */
  int32_t materialised; /* non-zero if it stores the probabilities in the case's dtype */
  uint64_t features;    /* attnbench_feature bits */
  const char* name;     /* its name in `--impls`, unless the command line gives another */
  const char* version;  /* optional: stored under its name in the result file's versions */
  void* user;

  /* Optional. Declines the case, or says how much memory it needs. Must not touch the tensors' data. */
  attnbench_callback plan;
  /* Optional. Untimed set-up, once the memory exists. */
  attnbench_callback prepare;
  /* Enqueues the forward pass on call->stream. */
  attnbench_callback forward;
  /* Optional. Enqueues the backward pass, and leaves `saved` and `o` as they were. */
  attnbench_callback backward;
  /* Only for kernels that allocate their own results. Enqueues copies of the latest results into o (and d_q,
   * d_k and d_v), then overwrites the originals with NaN and frees them. Untimed; follows checked launches.
   */
  attnbench_callback collect;
  /* Optional. Frees `state` and its own memory. Follows every plan, whatever that returned. */
  attnbench_callback release;
  /* Lets a kernel that has `collect` run in a layer. Enqueues copies of the latest call's results (o, or d_q,
   * d_k and d_v), and keeps the originals. Timed; follows every forward and backward there. */
  attnbench_callback deliver;

  /* Optional. The names that `--knob` may set, with commas between them: "tile,stages". "*" is any name.
   * Several combinations are bound to a case at once, so what depends on them belongs in call->state. */
  const char* knobs;
} attnbench_plugin;

/* The one symbol that a plug-in exports. The result stays valid while the library is loaded. */
ATTNBENCH_EXPORT const attnbench_plugin* attnbench_get_plugin(void);

#ifdef __cplusplus
}
#endif

#endif
