"""The converters' work on a design: choosing its output, and rewriting its layers into the VNN-LIB table."""

from dataclasses import replace

from onnx import TensorProto, helper, numpy_helper

from vnnkit.conformance.models.convert import convert_model
from vnnkit.converters.repair.outputs import cut_at
from vnnkit.converters.rewrite.rules import RULES
from vnnkit.converters.source import port_for
from vnnkit.model.walk import varying
from vnnkit.studio.document.design import NetworkDesign, TrainedLayer
from vnnkit.studio.document.layers import with_operands


def ending_at(design: NetworkDesign, name: str) -> NetworkDesign:
    """With this layer as the only output, and without the layers that it does not need."""
    kept = cut_at(design.model, name).node_outputs
    return replace(design, nodes=tuple(node for node in design.nodes if node.output[0] in kept), outputs=(name,))


def can_rewrite(design: NetworkDesign, name: str) -> bool:
    if design.faults or name not in design.foreign:
        return False
    return design.node(name).op_type in RULES or name not in varying(design.model)


def rewritten_whole(design: NetworkDesign) -> NetworkDesign:
    """Rewriting renames and merges weights, so where some are untrained, only unchanged values count as trained."""
    result = NetworkDesign.of(convert_model(design.model).proto)
    if not design.untrained:
        return result

    def values(tensor: TensorProto) -> bytes:
        return numpy_helper.to_array(tensor).tobytes()

    known = set(map(values, design.trained.values()))
    return replace(result, trained={name: each for name, each in result.trained.items() if values(each) in known})


def rewritten_layer(design: NetworkDesign, name: str) -> NetworkDesign:
    """One layer, as table operators or, if it does not depend on the inputs, as a weight."""
    node, moving, examples = design.node(name), varying(design.model), design.examples
    nodes, trained_layers = [], dict(design.trained_layers)
    if name not in moving:
        weights = {result: numpy_helper.from_array(examples[result], result) for result in node.output}
    else:
        operands = [each for each in dict.fromkeys(node.input) if each]
        sources = [each for each in operands if each in moving]
        constants = [numpy_helper.from_array(examples[each], each) for each in operands if each not in moving]
        inputs, outputs = ([port_for(each, examples[each]) for each in names] for names in (sources, node.output))
        graph = helper.make_graph([node], "layer", inputs, outputs, constants)
        alone = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", design.opset)])
        part = NetworkDesign.of(convert_model(alone, opset=min(max(design.opset, 9), 21)).proto)
        prefix = design.unused_name("table")
        names = {each: f"{prefix}.{each}" for each in (*part.weights, *(n for new in part.nodes for n in new.output))}
        names |= dict(zip([*part.inputs, *part.outputs], [*sources, *node.output], strict=True))
        for each in part.nodes:
            nodes.append(new := with_operands(each, [names[operand] for operand in each.input]))
            new.name, new.output[:] = f"{prefix}.{each.name}", [names[result] for result in each.output]
            trained_layers[new.output[0]] = TrainedLayer(new, part.trained_layers[each.output[0]].entering)
        arrays = {names[key]: numpy_helper.to_array(tensor) for key, tensor in part.weights.items()}
        weights = {key: numpy_helper.from_array(array, key) for key, array in arrays.items()}
    spliced = tuple(new for each in design.nodes for new in (nodes if each is node else [each]))
    trained = design.trained if name in design.untrained else {**design.trained, **weights}
    weights = {**design.weights, **weights}
    return replace(design, nodes=spliced, weights=weights, trained=trained, trained_layers=trained_layers)
