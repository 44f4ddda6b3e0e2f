"""The C API on host memory, computed by the oracle. With it, all of the Python side runs without a GPU."""

import concurrent.futures
import ctypes
import itertools

import oracle
import torch

from attnbench._problem import DTYPES, FP8, FP8_OUTPUT


def borrow(address, dtype, shape, strides=None):
    strides = strides or torch.empty(shape, device="meta").stride()
    count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_ubyte * (count * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides)


def tensor_of(params, name):
    more, dtype = params.options.contents, DTYPES[params.dtype]
    outer = params.batch, params.heads, params.seq
    if name[-1] in "kv":
        outer = more.paging.pages or params.batch, params.kv_heads, more.paging.page_size or params.seq_kv
        dtype = DTYPES[more.kv_dtype or params.dtype]
    elif name == "o" and dtype == FP8:
        dtype = FP8_OUTPUT
    tensor = getattr(params, "k" if name == "v" and more.mla else name)
    strides = tensor.batch_stride, tensor.head_stride, tensor.token_stride
    assert all(size % 16 == 0 for size in (tensor.data, *(stride * dtype.itemsize for stride in strides)))
    channels = more.v_head_dim if name[-1] in "vo" else params.head_dim
    return borrow(tensor.data, dtype, (*outer, channels), (*strides, 1))


def options_of(params, mask_sequences=True):
    pattern, more, lengths = params.pattern, params.options.contents, (params.seq, params.seq_kv)
    align = "top-left" if params.causal_align else "bottom-right"
    options = {"causal": params.causal, "window": params.window, "chunk": more.chunk, "causal_align": align}
    if pattern.sequences and mask_sequences:
        starts = (
            offsets_at(params, address) for address in (pattern.sequence_starts, more.kv_sequence_starts)
        )
        options = {"mask": oracle.visible_packed(*lengths, *starts, **options)}
    if pattern.mask:
        options["mask"] = borrow(pattern.mask, torch.bool, lengths)
    if pattern.block_mask:
        options["block_mask"] = borrow(
            pattern.block_mask, torch.bool, [-(-length // 128) for length in lengths]
        )
    if pattern.dropout:
        generator = torch.Generator().manual_seed(borrow(more.dropout_seed, torch.int64, (1,)).item())
        draws = torch.rand(params.batch, params.heads, *lengths, generator=generator)
        options["factors"] = (draws >= pattern.dropout) / (1 - pattern.dropout)
    for name in "kv_starts", "kv_lengths":
        if address := getattr(more, name):
            options[name] = borrow(address, torch.int32, (params.batch,))
    if more.sinks:
        options["sinks"] = borrow(more.sinks, torch.float32, (params.heads,))
    return options | {"scale": params.scale, "softcap": more.softcap}


def offsets_at(params, address):
    return borrow(address, torch.int32, (params.pattern.sequences + 1,)).tolist()


def scales_of(params, name):
    more, shape = params.options.contents, (params.pattern.sequences or params.batch, params.kv_heads)
    scale = getattr(more, "k_scale" if name == "v" and more.mla else f"{name}_scale")
    strides = scale.sequence_stride, scale.head_stride
    return borrow(scale.data, torch.float32, shape, strides) if scale.data else torch.ones(shape)


def sequences_of(params, name):
    """The real values of a packed or paged tensor, sequence by sequence."""
    more, tensor = params.options.contents, tensor_of(params, name).transpose(1, 2)
    if name != "q" and (paging := more.paging).page_size:
        shape, strides = (params.pattern.sequences, paging.table_width), (paging.table_stride, 1)
        table = borrow(paging.table, torch.int32, shape, strides)
        stored = oracle.from_pages(tensor, table, borrow(paging.lengths, torch.int32, shape[:1]))
    else:
        starts = offsets_at(
            params, params.pattern.sequence_starts if name == "q" else more.kv_sequence_starts
        )
        stored = [tensor[0, start:end] for start, end in itertools.pairwise(starts)]
    return [oracle.dequantised(*pair) for pair in zip(stored, scales_of(params, name), strict=True)]


def forward_by_sequence(params):
    assert not params.options.contents.kv_lengths
    sequences = zip(*(sequences_of(params, name) for name in "qkv"), strict=True)
    o, lse = oracle.by_sequence(sequences, **options_of(params, mask_sequences=False))
    starts = offsets_at(params, params.pattern.sequence_starts)
    outside = starts[0], params.seq - starts[-1]
    pad = torch.nn.functional.pad
    return pad(o.transpose(0, 1), (0, 0, *outside))[None], pad(lse, outside, value=-torch.inf)[None]


def real_values(params, name):
    tensor = tensor_of(params, name)
    if tensor.dtype != FP8:
        return tensor
    scales = scales_of(params, name).repeat_interleave(tensor.size(1) // params.kv_heads, 1)
    return tensor.double() * scales[:, :, None, None]


def forward(params):
    more = params.options.contents
    if params.pattern.sequences and (more.paging.page_size or tensor_of(params, "k").dtype == FP8):
        o, lse = forward_by_sequence(params)
    else:
        o, lse = oracle.attention_and_lse(
            *(real_values(params, name) for name in "qkv"), **options_of(params)
        )
    tensor_of(params, "o").copy_(o)
    if params.lse:
        borrow(params.lse, torch.float32, lse.shape).copy_(lse)


def backward(params):
    more, options = params.options.contents, options_of(params)
    inputs = [tensor_of(params, name).double().requires_grad_() for name in "qkv"]
    targets = [tensor_of(params, f"d_{name}") for name in "qkv"]
    if more.sinks:
        options["sinks"] = options["sinks"].double().requires_grad_()
        inputs.append(options["sinks"])
        targets.append(borrow(more.d_sinks, torch.float32, (params.heads,)))
    o, lse = oracle.attention_and_lse(*inputs[:3], **options)
    torch.testing.assert_close(borrow(params.lse, torch.float32, lse.shape), lse.detach().float())
    d_lse = borrow(more.d_lse, torch.float32, lse.shape) if more.d_lse else torch.zeros_like(lse)
    gradients = torch.autograd.grad((o, lse), inputs, (tensor_of(params, "d_o").double(), d_lse.double()))
    for target, gradient in zip(targets, gradients, strict=True):
        target.copy_(gradient)


def enqueue(is_backward, params, *_):
    # Like C code, another thread sees none of the caller's modes.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(backward if is_backward else forward, params).result()
