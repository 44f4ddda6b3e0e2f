# Batches that an inference server meets: decodes against unequal caches, prefills, and both at once.
name: serving
impls: [cudnn, fused]
baseline: cudnn
heads: 32
kv_heads: 8
head_dim: 128
dtypes: [bf16]
sizes:
  # Memory bandwidth limits these six.
  - {name: decode, requests: 128q1s2k, page_size: 16}
  - {name: decode, requests: 32q1s8k, page_size: 16}
  - {name: decode, requests: 4q1s32k, page_size: 16}
  - {name: decode, requests: 56q1s1k_6q1s8k_2q1s64k, page_size: 16}
  - {name: decode, requests: 32q4s4k, page_size: 16}
  - {name: decode, requests: q1k_64q1s4k, page_size: 16}
  # What pages of one token cost.
  - {name: small-pages, requests: 32q1s8k, page_size: 1}
  # One call, against its prefills alone and the 32 decodes above.
  - {name: mixed, requests: 2q512s4k_32q1s8k, page_size: 16}
  - {name: mixed, requests: 2q512s4k, page_size: 16}
  # What pages cost a prefill.
  - {name: prefill, requests: q2ks16k, page_size: 16}
  - {name: prefill, requests: q2ks16k, page_size: 0}
  - {name: prefill, requests: 4q2k, page_size: 16}
  - {name: prefill, requests: 4q2k, page_size: 0}
