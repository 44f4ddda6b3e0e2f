# What FP8 gains over bf16, and what it costs in accuracy: on `core`'s shapes, and as the cache of a decode.
name: fp8
impls: [cudnn, fused]
baseline: cudnn
sizes:
  - {name: d64, seq: 2k, head_dim: 64, tokens: 16k, hidden: 2048, causal: false, dtype: bf16}
  - {name: d64, seq: 2k, head_dim: 64, tokens: 16k, hidden: 2048, causal: false, dtype: fp8}
  - {name: d64, seq: 2k, head_dim: 64, tokens: 16k, hidden: 2048, causal: true, dtype: bf16}
  - {name: d64, seq: 2k, head_dim: 64, tokens: 16k, hidden: 2048, causal: true, dtype: fp8}
  - {name: d64, seq: 16k, head_dim: 64, tokens: 16k, hidden: 2048, causal: false, dtype: bf16}
  - {name: d64, seq: 16k, head_dim: 64, tokens: 16k, hidden: 2048, causal: false, dtype: fp8}
  - {name: d64, seq: 16k, head_dim: 64, tokens: 16k, hidden: 2048, causal: true, dtype: bf16}
  - {name: d64, seq: 16k, head_dim: 64, tokens: 16k, hidden: 2048, causal: true, dtype: fp8}
  - {name: d128, seq: 2k, head_dim: 128, tokens: 16k, hidden: 2048, causal: false, dtype: bf16}
  - {name: d128, seq: 2k, head_dim: 128, tokens: 16k, hidden: 2048, causal: false, dtype: fp8}
  - {name: d128, seq: 2k, head_dim: 128, tokens: 16k, hidden: 2048, causal: true, dtype: bf16}
  - {name: d128, seq: 2k, head_dim: 128, tokens: 16k, hidden: 2048, causal: true, dtype: fp8}
  - {name: d128, seq: 16k, head_dim: 128, tokens: 16k, hidden: 2048, causal: false, dtype: bf16}
  - {name: d128, seq: 16k, head_dim: 128, tokens: 16k, hidden: 2048, causal: false, dtype: fp8}
  - {name: d128, seq: 16k, head_dim: 128, tokens: 16k, hidden: 2048, causal: true, dtype: bf16}
  - {name: d128, seq: 16k, head_dim: 128, tokens: 16k, hidden: 2048, causal: true, dtype: fp8}
  - {name: d256, seq: 2k, head_dim: 256, tokens: 16k, hidden: 2048, causal: false, dtype: bf16}
  - {name: d256, seq: 2k, head_dim: 256, tokens: 16k, hidden: 2048, causal: false, dtype: fp8}
  - {name: d256, seq: 2k, head_dim: 256, tokens: 16k, hidden: 2048, causal: true, dtype: bf16}
  - {name: d256, seq: 2k, head_dim: 256, tokens: 16k, hidden: 2048, causal: true, dtype: fp8}
  - {name: d256, seq: 16k, head_dim: 256, tokens: 16k, hidden: 2048, causal: false, dtype: bf16}
  - {name: d256, seq: 16k, head_dim: 256, tokens: 16k, hidden: 2048, causal: false, dtype: fp8}
  - {name: d256, seq: 16k, head_dim: 256, tokens: 16k, hidden: 2048, causal: true, dtype: bf16}
  - {name: d256, seq: 16k, head_dim: 256, tokens: 16k, hidden: 2048, causal: true, dtype: fp8}
  - {name: cache, requests: 32q1s8k, page_size: 16, heads: 32, kv_heads: 8, head_dim: 128, dtype: bf16, kv_dtype: bf16}
  - {name: cache, requests: 32q1s8k, page_size: 16, heads: 32, kv_heads: 8, head_dim: 128, dtype: bf16, kv_dtype: fp8}
  - {name: cache, requests: 128q1s2k, page_size: 16, heads: 32, kv_heads: 8, head_dim: 128, dtype: bf16, kv_dtype: bf16}
  - {name: cache, requests: 128q1s2k, page_size: 16, heads: 32, kv_heads: 8, head_dim: 128, dtype: bf16, kv_dtype: fp8}
