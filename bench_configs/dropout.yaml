# What dropout costs, against PyTorch's FlashAttention. Needs PyTorch.
name: dropout
impls: [torch-flash, fused]
baseline: torch-flash
seq: 4k
tokens: 16k
heads: 16
head_dim: 128
dtypes: [bf16]
dropout: [0, 0.1]
