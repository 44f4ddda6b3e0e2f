# Peak memory against length, through the baseline's first OOM. Add `--pass fwd,fwd+bwd` for training.
name: memory
seq: 128..32k
head_dim: 64
batch: 8
heads: 12
dtypes: [f16]
