"""Convolution and pooling by their definitions, one position at a time."""

import numpy as np


def windows(x, size, stride, padding, dilation, fill, ceil_mode=False):
    """An array `(..., *positions, taps)` of what lies under each window."""
    rank = len(size)
    pairs = [np.broadcast_to(pad, 2) for pad in padding]
    starts = []
    for n, taps, step, (before, after), gap in zip(
        x.shape[-rank:], size, stride, pairs, dilation, strict=True
    ):
        last = n + after - (taps - 1) * gap - 1
        stop = min(last + step, n) if ceil_mode else last + 1
        starts.append(range(-before, stop, step))
    out = np.full((*x.shape[:-rank], *map(len, starts), *size), fill, x.dtype)
    for index in np.ndindex(out.shape[-2 * rank :]):
        where = [starts[i][index[i]] + index[rank + i] * dilation[i] for i in range(rank)]
        if all(0 <= i < n for i, n in zip(where, x.shape[-rank:], strict=True)):
            out[(..., *index)] = x[(..., *where)]
    return out.reshape(*out.shape[:-rank], np.prod(size))


def convolution(x, weight, *, stride, padding, dilation, groups=1):
    patches = windows(x, weight.shape[2:], stride, padding, dilation, 0)
    flat = weight.reshape(*weight.shape[:2], patches.shape[-1])
    parts = zip(np.split(patches, groups, 1), np.split(flat, groups), strict=True)
    return np.concatenate([np.einsum("nc...t,oct->no...", *part) for part in parts], 1)


def transposed_convolution(x, weight, *, stride, padding, output_padding, dilation, groups=1):
    stride, dilation, kernel = np.array(stride), np.array(dilation), np.array(weight.shape[2:])
    whole = (np.array(x.shape[2:]) - 1) * stride + (kernel - 1) * dilation + 1 + output_padding
    out = np.zeros((len(x), weight.shape[1] * groups, *whole), x.dtype)
    for position in np.ndindex(x.shape[2:]):
        for tap in np.ndindex(*kernel):
            xs, weights = np.split(x[(..., *position)], groups, 1), weight[(..., *tap)]
            parts = map(np.matmul, xs, np.split(weights, groups))
            out[(..., *(position * stride + tap * dilation))] += np.hstack(list(parts))
    return out[(..., *(slice(pad, n - pad) for pad, n in zip(padding, whole, strict=True)))]


def max_pool(x, *, size, stride, padding, dilation, ceil_mode=False):
    lowest = -np.inf if x.dtype.kind == "f" else x.min()
    return windows(x, size, stride, padding, dilation, lowest, ceil_mode).max(-1)


def average_pool(x, *, size, stride, padding, ceil_mode=False, count_include_pad=True):
    """Padding is NaN where it does not count, as is what overhangs it."""
    ones = [1] * len(size)
    positions = windows(x, size, stride, padding, ones, 0, ceil_mode).shape[:-1]
    widths = [(0, 0)] * (x.ndim - len(size)) + [(pad, pad) for pad in padding]
    padded = np.pad(x, widths, constant_values=0 if count_include_pad else np.nan)
    under = windows(padded, size, stride, [0] * len(size), ones, np.nan, ceil_mode)
    return np.nanmean(under[tuple(map(slice, positions))], -1)
