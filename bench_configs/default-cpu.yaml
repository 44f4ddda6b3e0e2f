# What `attnbench run --device cpu` measures: the default sweep, cut down to a few seconds.
name: default-cpu
device: cpu
seq: 128..1k
head_dim: [64, 128]
tokens: 1k
hidden: 128
dtypes: [f32]
causal: both
