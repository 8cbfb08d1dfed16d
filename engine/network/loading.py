"""From an ONNX file to a `Network`."""

import gzip
import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from clearance.errors import ModelError
from clearance.network.functions import Function
from clearance.network.graph import Activation, Affine, Graph, Input, Tolerance
from clearance.network.maps import Convolution, Dense, Sparse
from clearance.network.model import Head, Network, Port
from clearance.network.runtime import Runtime
from clearance.options import Arithmetic

Source = str | os.PathLike[str] | bytes | onnx.ModelProto


def load(source: Source, *, output: str | None = None) -> Network:
    name = "model"
    if isinstance(source, onnx.ModelProto):
        source = source.SerializeToString()
    elif not isinstance(source, bytes):
        name, source = Path(source).name, Path(source).read_bytes()
    content = gzip.decompress(source) if source[:2] == b"\x1f\x8b" else source
    network = _lower(name, content, [output] if output else [])
    return network


def expose(network: Network, names: Iterable[str]) -> Network:
    wanted = list(dict.fromkeys([*(port.name for port in network.outputs), *names]))
    return replace(_lower(network.name, network.runtime.content, wanted), digest=network.digest)


def _lower(name: str, content: bytes, wanted: list[str]) -> Network:
    model = onnx.load_from_string(content)
    graph = model.graph
    declared = [o.name for o in graph.output]
    graph.output.extend(onnx.ValueInfoProto(name=n) for n in wanted if n not in declared)
    values: dict[str, Any] = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer}
    (entry,) = (i for i in graph.input if i.name not in values)
    shape = tuple(d.dim_value or 1 for d in entry.type.tensor_type.shape.dim)
    dtype = onnx.helper.tensor_dtype_to_np_dtype(entry.type.tensor_type.elem_type)
    info = np.finfo(dtype)
    inputs = (Port(entry.name, shape, dtype, 0),)
    nodes: list[Any] = [Input(inputs[0].size)]
    values[entry.name] = inputs[0]

    def affine(terms: list[Any], bias: Any, shape: Any, inexact: bool = False) -> Any:
        count = sum(linear.fan_in for _, linear in terms) + 4
        rounding = Tolerance(
            count * float(info.eps) / 2 * 1.01, 2 * count * float(info.tiny), float(info.max)
        )
        flat = np.broadcast_to(bias, shape).astype(float).ravel()
        nodes.append(Affine(tuple(terms), flat, rounding, Tolerance(2.0**-52 * inexact)))
        return Port("", tuple(shape), dtype, len(nodes) - 1)

    def scaled(port: Port, scale: Any) -> Any:
        weights = np.broadcast_to(scale, port.shape).astype(float).ravel()
        return port.node, Sparse.selecting(np.arange(port.size), port.size, weights)

    for node in graph.node:
        op, at = node.op_type, {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        x, w, b = ([values[n] for n in node.input] + [None, None, 0.0][len(node.input) :])[:3]
        if op == "Constant":
            y: Any = onnx.numpy_helper.to_array(at["value"])
        elif op in ("Identity", "Dropout"):
            y = x
        elif op == "Flatten":
            y = replace(x, shape=(1, x.size))
        elif op == "Reshape":
            y = replace(x, shape=np.empty(x.size).reshape([n or 1 for n in w]).shape)
        elif op in ("Softmax", "LogSoftmax") or (op == "Sigmoid" and node.output[0] in declared):
            y = replace(x, head=Head(op))
        elif op in ("Relu", "Sigmoid"):
            nodes.append(Activation(x.node, Function[op.upper()], x.size, node.output[0]))
            y = replace(x, node=len(nodes) - 1)
        elif op in ("Gemm", "MatMul"):
            w = w if at.get("transB") else w.T
            y = affine([(x.node, Dense(np.ascontiguousarray(w)))], b, (1, len(w)))
        elif op == "Conv":
            pads, (down, across) = at.get("pads", [0] * 4), at.get("strides", [1, 1])
            grid = np.arange(x.shape[2] * x.shape[3]).reshape(x.shape[2:])
            grid = np.pad(grid, [pads[::2], pads[1::2]], constant_values=-1)
            table = np.lib.stride_tricks.sliding_window_view(grid, w.shape[2:])[::down, ::across]
            filters = w.reshape(len(w), w.shape[1], -1).T[None]
            linear = Convolution(filters, table.reshape(-1, filters.shape[1]), x.size // x.shape[1])
            y = affine([(x.node, linear)], np.reshape(b, (-1, 1, 1)), (1, len(w), *table.shape[:2]))
        elif op in ("Add", "Sub") and isinstance(w, Port):
            y = affine([scaled(x, 1), scaled(w, 1 if op == "Add" else -1)], 0, x.shape)
        elif op == "Add" and isinstance(nodes[x.node], Affine) and not nodes[x.node].bias.any():
            y = x
            nodes[x.node] = replace(nodes[x.node], bias=np.broadcast_to(w, x.shape).astype(float).ravel())
        elif op in ("Add", "Sub"):
            y = affine([scaled(x, 1)], w if op == "Add" else -w, x.shape) if w.any() else x
        elif op in ("Mul", "Div"):
            y = affine([scaled(x, w if op == "Mul" else 1 / w.astype(float))], 0, x.shape, op == "Div")
        else:
            raise ModelError(f"{name}: unsupported operator {op}")
        values[node.output[0]] = y
    outputs = tuple(replace(values[n], name=n) for n in wanted or declared)
    runtime = Runtime(name, model.SerializeToString())
    digest = hashlib.sha256(content).hexdigest()
    return Network(name, digest, Graph(tuple(nodes)), inputs, outputs, Arithmetic(dtype.name), runtime)
