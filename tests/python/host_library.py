"""The C API on host memory, computed by the oracle. With it, all of the Python side runs without a GPU."""

import concurrent.futures
import ctypes

import oracle
import torch

from attnbench._problem import DTYPES


def borrow(address, dtype, shape, strides=None):
    strides = strides or torch.empty(shape, device="meta").stride()
    count = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    memory = (ctypes.c_ubyte * (count * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype).as_strided(shape, strides)


def tensor_of(params, name):
    heads, seq = (params.kv_heads, params.seq_kv) if name[-1] in "kv" else (params.heads, params.seq)
    tensor, dtype = getattr(params, name), DTYPES[params.dtype]
    strides = tensor.batch_stride, tensor.head_stride, tensor.token_stride
    assert all(size % 16 == 0 for size in (tensor.data, *(stride * dtype.itemsize for stride in strides)))
    channels = params.options.contents.v_head_dim if name[-1] in "vo" else params.head_dim
    return borrow(tensor.data, dtype, (params.batch, heads, seq, channels), (*strides, 1))


def options_of(params):
    pattern, more, lengths = params.pattern, params.options.contents, (params.seq, params.seq_kv)
    align = "top-left" if params.causal_align else "bottom-right"
    options = {"causal": params.causal, "window": params.window, "chunk": more.chunk, "causal_align": align}
    if pattern.sequences:
        addresses = pattern.sequence_starts, more.kv_sequence_starts
        starts = (borrow(address, torch.int32, (pattern.sequences + 1,)).tolist() for address in addresses)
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


def forward(params):
    o, lse = oracle.attention_and_lse(*(tensor_of(params, name) for name in "qkv"), **options_of(params))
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
