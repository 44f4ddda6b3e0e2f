# DeepSeek's decode: all heads share one latent of 576 channels, whose first 512 are V. With 16 heads, which is
# one GPU's share of eight, memory bandwidth is the limit; all 128 keep the tensor cores as busy.
name: mla
impls: [cudnn, fused]
baseline: cudnn
mla: true
kv_heads: 1
head_dim: 576
v_head_dim: 512
page_size: 64
dtypes: [bf16]
heads: [16, 128]
requests:
  - 64q1s8k
  - 64q2s8k
  - 4q1s32k
  - 56q1s1k_6q1s8k_2q1s64k
