# A quarter of the 128 x 128 blocks, beside dense attention. Compare the times.
name: sparse
impls: [naive, fused]
seq: 16k
batch: 1
heads: 16
head_dim: 128
dtypes: [bf16]
block_mask: [none, 0.25]
