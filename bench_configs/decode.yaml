# One new token against a KV cache, with grouped heads. Memory bandwidth is the limit.
name: decode
impls: [cudnn, fused]
baseline: cudnn
seq: 1
seq_kv: [1k, 8k, 32k]
head_dim: 128
batch: [1, 32]
heads: 32
kv_heads: 8
dtypes: [bf16]
