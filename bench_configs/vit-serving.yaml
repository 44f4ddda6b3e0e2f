# A vision transformer as it is served: V dense or a slice of a fused QKV projection,
# and the L2 cache warm, partly flushed or cold.
name: vit-serving
sizes: [vit]
v_stride_mult: [1, 3]
flush_mib: [0, 32, auto]
