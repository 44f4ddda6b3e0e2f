# What `attnbench run` measures: length against head size at a fixed number of tokens,
# up to where the baseline's scores no longer fit.
name: default
seq: 128..64k
head_dim: [64, 128]
tokens: 16k
hidden: 2048
dtypes: [f16]
causal: both
