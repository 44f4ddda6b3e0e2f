# 16k tokens packed from lengths of 256 to 4k, beside the same tokens as 8 sequences of 2k. Compare TFLOP/s.
name: ragged
impls: [naive, fused]
seq: 2k
tokens: 16k
heads: 16
head_dim: 128
dtypes: [bf16]
lengths: [none, 256..4k]
