# The grid on which fused attention kernels are usually compared: 36 cases against cuDNN.
name: core
impls: [cudnn, fused]
baseline: cudnn
seq: 512..16k
head_dim: [64, 128, 256]
tokens: 16k
hidden: 2048
dtypes: [bf16]
causal: [false, true]
