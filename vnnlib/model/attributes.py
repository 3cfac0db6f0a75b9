"""The attributes of a node. Their defaults come from ONNX's own schemas, and are written nowhere else."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import onnx


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    """Those that the node states."""
    return _values(node.attribute)


@cache
def attribute_defaults(op_type: str, opset: int, domain: str = "") -> Mapping[str, Any]:
    """A float default is a float32, as ONNX holds it. Defaults that depend on the rank, such as strides, are absent."""
    domain = "" if domain == "ai.onnx" else domain
    if not onnx.defs.has(op_type, opset, domain):
        return {}
    declared = onnx.defs.get_schema(op_type, opset, domain).attributes.values()
    return _values(attribute.default_value for attribute in declared if attribute.default_value.name)


def attributes_with_defaults(node: onnx.NodeProto, opset: int) -> dict[str, Any]:
    """`opset` is the model's version of the node's domain."""
    return {**attribute_defaults(node.op_type, opset, node.domain), **attributes_of(node)}


def _values(attributes: Iterable[onnx.AttributeProto]) -> dict[str, Any]:
    values = {}
    for attribute in attributes:
        value = onnx.helper.get_attribute_value(attribute)
        values[attribute.name] = value.decode(errors="replace") if isinstance(value, bytes) else value
    return values
