"""Whether a TensorFlow graph holds anything but operations on tensors.

An operation counts as one if it has no state and takes no text, such as a file's name, or if it is listed here.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import variable_pb2
from tensorflow.python.framework import op_def_registry

from vnnkit.converters.source import untrusted

# They have state, but only the model's own: its variables, its functions, and random numbers for training.
_OWN_STATE = {
    *("Assert", "AssignAddVariableOp", "AssignSubVariableOp", "AssignVariableOp", "Case", "DisableCopyOnRead", "If"),
    *("RandomStandardNormal", "RandomUniform", "RandomUniformInt", "ReadVariableOp", "ResourceGather"),
    *("StatefulPartitionedCall", "TruncatedNormal", "VarHandleOp", "VarIsInitializedOp", "Variable", "VariableV2"),
    "While",
}
# They claim to have no state, and reach outside through their attributes.
_REACH_OUTSIDE = ("Debug", "EagerPyFunc", "ImmutableConst", "Print", "PyFunc", "Xla")


def inspect_frozen(graph: Any, name: str) -> None:
    _inspect(_reached(graph, [node.name for node in graph.node], []), name)


def inspect_saved(meta_graph: Any, name: str) -> None:
    """All that loading or calling the model can run. Its saver is there too, but only restores the variables."""
    graph, roots = meta_graph.graph_def, []
    for signature in meta_graph.signature_def.values():
        roots += [output.name for output in signature.outputs.values()]
    for key, collection in meta_graph.collection_def.items():
        if "init" in key or "main_op" in key:
            roots += collection.node_list.value
        if key == "local_variables":
            roots += [
                variable_pb2.VariableDef.FromString(each).initializer_name for each in collection.bytes_list.value
            ]
    _inspect(_reached(graph, roots, meta_graph.object_graph_def.concrete_functions), name)
    _inspect(_reached(graph, [meta_graph.saver_def.restore_op_name], []) - {"RestoreV2"}, name)


def _inspect(operations: set[str], name: str) -> None:
    for operation in sorted(operations - _OWN_STATE):
        definition = op_def_registry.get(operation)
        is_plain = (
            definition is not None
            and not definition.is_stateful
            and not operation.startswith(_REACH_OUTSIDE)
            and all(argument.type != tf.string.as_datatype_enum for argument in definition.input_arg)
        )
        if not is_plain:
            raise untrusted(f"the operation {operation}", name)


def _reached(graph: Any, tensors: Iterable[str], functions: Iterable[str]) -> set[str]:
    """The operations that these tensors and functions need."""
    nodes = {node.name: node for node in graph.node}
    library = {function.signature.name: function for function in graph.library.function}
    operations, wanted, called = set[str](), list(tensors), list(functions)

    def visit(node: Any) -> None:
        called.extend(_functions_of(node))
        if node.op not in names:
            operations.add(node.op)

    names = set(library)
    while wanted:
        if (node := nodes.pop(wanted.pop().lstrip("^").partition(":")[0], None)) is not None:
            visit(node)
            wanted += node.input
    while called:
        if (function := library.pop(called.pop(), None)) is not None:
            for node in function.node_def:
                visit(node)
    return operations


def _functions_of(node: Any) -> Iterator[str]:
    """A function is called by its name as an operation, or named in an attribute."""
    yield node.op
    for attribute in node.attr.values():
        yield attribute.func.name
        yield from (function.name for function in attribute.list.func)
