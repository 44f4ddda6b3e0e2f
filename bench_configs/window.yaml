# Sliding-window attention, whose time should follow the window and not the length.
name: window
impls: [cudnn, fused]
baseline: cudnn
seq: 16k
head_dim: [64, 128]
batch: 1
heads: 16
dtypes: [bf16]
causal: true
window: [128, 1024, 4096]
