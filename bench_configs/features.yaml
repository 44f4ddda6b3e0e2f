# What each option of a model costs: every case stands beside the plain one that it is measured against.
name: features
impls: [cudnn, fused]
baseline: cudnn
dtypes: [bf16]
causal: true
pass: [fwd, bwd]
sizes:
  - {name: sinks, batch: 2, heads: 64, kv_heads: 8, seq: 8k, head_dim: 64}
  - {name: sinks, batch: 2, heads: 64, kv_heads: 8, seq: 8k, head_dim: 64, sinks: true}
  - {name: softcap, batch: 2, heads: 32, kv_heads: 16, seq: 8k, head_dim: 128}
  - {name: softcap, batch: 2, heads: 32, kv_heads: 16, seq: 8k, head_dim: 128, softcap: 50}
  - {name: two-sizes, batch: 2, heads: 16, kv_heads: 16, seq: 8k, head_dim: 128}
  - {name: two-sizes, batch: 2, heads: 16, kv_heads: 16, seq: 8k, head_dim: 192, v_head_dim: 128}
  - {name: chunk, batch: 8, heads: 40, kv_heads: 8, seq: 2k, head_dim: 128}
  - {name: chunk, batch: 2, heads: 40, kv_heads: 8, seq: 8k, head_dim: 128, chunk: 2048}
