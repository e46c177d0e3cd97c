"""The block as a graph for ONNX Runtime and OpenVINO, compiled for one token count.

A job's copies share one graph, as a model's layers would. Separate sessions would each bring their own threads.
Both are given as many threads as torch has.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import onnxruntime
import openvino
import torch
from block_jobs import BlockJob, Run, Weights
from onnx import TensorProto, helper
from pytorch import operator
from torch import Tensor

# Neither has type stubs.
_runtime: Any = onnxruntime
_vino: Any = openvino

Node = Any


def _graph(
    weights: Weights,
    x: Node,
    linear: Callable[[Node, Tensor, Tensor | None], Node],
    activation: Callable[[Node], Node],
    multiply: Callable[[Node, Node], Node],
) -> Node:
    up = linear(x, weights["up"], weights.get("up_bias"))
    hidden = multiply(activation(linear(x, weights["gate"], None)), up) if "gate" in weights else activation(up)
    return linear(hidden, weights["down"], weights.get("down_bias"))


def onnx_runtime_block(job: BlockJob) -> Run | None:
    # On x86 it has no bf16 matrix product, and it turns f16 weights into f32 ones.
    if job.x.dtype != torch.float32:
        return None
    nodes: list[Any] = []
    constants: dict[str, Tensor] = {}

    def node(kind: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"n{len(nodes)}"], **attributes))
        return f"n{len(nodes) - 1}"

    def constant(tensor: Tensor) -> str:
        constants[name := f"c{len(constants)}"] = tensor
        return name

    def linear(x: str, matrix: Tensor, bias: Tensor | None) -> str:
        return node("Gemm", x, *(constant(each) for each in (matrix, bias) if each is not None), transB=1)

    def activation(x: str) -> str:
        name, options = operator(job.block.activation)
        # The optimiser fuses the two nodes into its own SiLU kernel.
        return node("Mul", x, node("Sigmoid", x)) if name == "silu" else node(name.title(), x, **options)

    names = [_graph(weights, "x", linear, activation, lambda a, b: node("Mul", a, b)) for weights in job.copies]
    x, *results = (helper.make_tensor_value_info(name, TensorProto.FLOAT, job.x.shape) for name in ("x", *names))
    graph = helper.make_graph(nodes, "blocks", [x], results)
    # The weights are handed over in memory, since a serialised model is limited to 2 GB.
    for name, tensor in constants.items():
        entry = graph.initializer.add(name=name, data_type=TensorProto.FLOAT, dims=tensor.shape)
        entry.data_location = TensorProto.EXTERNAL
        entry.external_data.add(key="location", value=name)
    values = [_runtime.OrtValue.ortvalue_from_numpy(tensor.numpy()) for tensor in constants.values()]
    options = _runtime.SessionOptions()
    options.add_external_initializers(list(constants), values)
    options.intra_op_num_threads, options.inter_op_num_threads = torch.get_num_threads(), 1
    model: Any = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 22)])
    session = _runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    outputs = [torch.full_like(job.x, torch.nan) for _ in names]
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, TensorProto.FLOAT, job.x.shape, job.x.data_ptr())
    for name, out in zip(names, outputs, strict=True):
        binding.bind_output(name, "cpu", 0, TensorProto.FLOAT, out.shape, out.data_ptr())

    def run() -> list[Tensor]:
        session.run_with_iobinding(binding)
        return outputs

    return run


@cache
def _core() -> Any:
    return _vino.Core()


def _shared(tensor: Tensor) -> Any:
    element = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}[tensor.dtype]
    return _vino.Tensor(tensor.view(torch.uint8).numpy(), _vino.Shape(list(tensor.shape)), getattr(_vino.Type, element))


def openvino_block(job: BlockJob) -> Run | None:
    # With no arithmetic in a 16-bit type, it widens the weights to f32 as it repacks them.
    capability = {torch.float32: "FP32", torch.bfloat16: "BF16", torch.float16: "FP16"}[job.x.dtype]
    if capability not in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        return None
    ops, element = _vino.opset13, _shared(job.x).element_type

    def constant(tensor: Tensor) -> Node:
        return _vino.op.Constant(_shared(tensor), shared_memory=True)

    def linear(x: Node, matrix: Tensor, bias: Tensor | None) -> Node:
        product = ops.matmul(x, constant(matrix), False, True)
        return product if bias is None else ops.add(product, constant(bias[None]))

    def activation(x: Node) -> Node:
        name, options = operator(job.block.activation)
        if name == "gelu":
            return ops.gelu(x, options.get("approximate", "erf"))
        if name == "silu":
            # The default beta is f32, and must have the input's type.
            return ops.swish(x, ops.constant(1, element))
        return getattr(ops, name)(x)

    parameter = ops.parameter(list(job.x.shape), element)
    results = [_graph(weights, parameter, linear, activation, ops.multiply) for weights in job.copies]
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": "1",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "INFERENCE_PRECISION_HINT": element,
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": "0",
        # No other library's threads are pinned, and the calling thread is shared with them.
        "ENABLE_CPU_PINNING": False,
    }
    model = _core().compile_model(_vino.Model(results, [parameter]), "CPU", settings)
    if (found := _linear_types(model)) != {element.get_type_name()}:
        raise SystemExit(f"error: OpenVINO was asked for {job.x.dtype}, and its matrix products read {found}")

    outputs = [torch.full_like(job.x, torch.nan) for _ in results]
    request = model.create_infer_request()
    request.set_input_tensor(_shared(job.x))
    for index, out in enumerate(outputs):
        request.set_output_tensor(index, _shared(out))

    def run() -> list[Tensor]:
        request.infer(share_outputs=True)
        return outputs

    return run


def _linear_types(model: Any) -> set[str]:
    """The types of input and of weights that the compiled model's matrix products read."""
    return {
        node.input(port).get_element_type().get_type_name()
        for node in model.get_runtime_model().get_ops()
        if node.get_rt_info()["layerType"].astype(str) in ("FullyConnected", "MatMul", "Subgraph")
        for port in (0, 1)
    }
