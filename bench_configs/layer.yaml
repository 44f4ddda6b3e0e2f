# Training one transformer layer, through the baseline's first OOM: at seq 64k its scores need 256 GiB.
name: layer
scope: layer
impls: [naive, cudnn, fused]
seq: 512..64k
tokens: 16k
heads: 16
head_dim: 128
dtypes: [bf16]
causal: true
pass: fwd+bwd
samples: 10
