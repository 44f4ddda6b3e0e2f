# Vision encoders: one image, with lengths and head sizes that do not fill a tile.
name: vision
impls: [cudnn, fused]
baseline: cudnn
seq: [576, 1408, 4096]
head_dim: [64, 72, 80]
batch: 1
heads: 16
dtypes: [f16]
