"""Whether two models are the same graph, apart from names, weights and element types."""

from collections import Counter

import onnx

from vnnkit.model.attributes import attribute_defaults, attributes_of
from vnnkit.model.model import Model


def isomorphic(first: Model, second: Model) -> bool:
    classes: dict[object, int] = {}
    return _signature(first, classes) == _signature(second, classes)


def _signature(model: Model, classes: dict[object, int]) -> object:
    """Tensors that are computed in the same way get the same class, whatever the order of the nodes."""

    def class_of(description: object) -> int:
        return classes.setdefault(description, len(classes))

    known = {name: class_of(tuple(tensor.dims)) for name, tensor in model.initializers.items()}
    known |= {port.name: class_of(position) for position, port in enumerate(model.inputs)}
    used = []
    for node in model.proto.graph.node:
        if node.op_type == "Constant":
            known[node.output[0]] = class_of(tuple(node.attribute[0].t.dims))
            continue
        operands = tuple(known.get(name) for name in node.input)
        settings = _settings(model, node)
        for position, name in enumerate(node.output):
            known[name] = class_of((node.op_type, settings, operands, position))
            used.append(known[name])
    return Counter(used), [known.get(port.name) for port in model.outputs]


def _settings(model: Model, node: onnx.NodeProto) -> frozenset[tuple[str, str]]:
    """Those that differ from their defaults, without the target of a Cast, which is an element type."""
    attributes = attributes_of(node)
    defaults = attribute_defaults(node.op_type, model.opset_of(node.domain), node.domain)
    return frozenset(
        (name, repr(value)) for name, value in attributes.items() if name != "to" and value != defaults.get(name)
    )
