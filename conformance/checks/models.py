"""Checking a model, and its fit with a query."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from vnnkit import spec
from vnnkit.diagnostics import Finding, VnnkitError, plural
from vnnkit.instance import assign_models, bind
from vnnkit.model.load import all_nodes, node_label
from vnnkit.model.model import Model, Port, open_model
from vnnkit.query.analysis.lints import lints
from vnnkit.query.query import Query


def check_model(
    source: Any, profile: str | None, opener: Callable[[Any], Model] = open_model
) -> tuple[Model | None, list[Finding]]:
    """The model, if it runs, and all findings. Without a profile, any operator is allowed."""
    try:
        model = opener(source)
    except VnnkitError as fault:
        return None, list(fault.findings)
    findings = [*model.findings, *model.weight_faults, *(outside_table(model, profile) if profile else ())]
    try:
        onnx.checker.check_model(model.proto)
    except (onnx.checker.ValidationError, UnicodeDecodeError) as fault:
        findings.append(Finding("invalid-onnx", " ".join(str(fault).split())[:300], model.name))
    try:
        model.session()
        if all(port.element_type and port.shape is not None and None not in port.shape[1:] for port in model.inputs):
            feeds = {port.name: np.zeros(port.least_shape, port.dtype) for port in model.inputs}
            model.run(feeds, [port.name for port in model.outputs])
    except VnnkitError as fault:
        return None, [*findings, *fault.findings]
    return model, findings


def outside_table(model: Model, profile: str) -> Iterator[Finding]:
    table, severity = spec.table_operators(), "error" if profile == "table" else "note"
    for node in all_nodes(model.proto.graph):
        name = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
        if name not in table:
            message, hint = (
                f"{name} is outside the VNN-LIB table",
                "`vnnkit convert` rewrites what the table can express",
            )
            yield Finding("operator", message, model.name, node=node_label(node), hint=hint, severity=severity)


def describe_model(model: Model) -> str:
    def ports(listed: list[Port]) -> str:
        return ", ".join(
            f"{port.name} {[size or '?' for size in port.shape or ()]}".replace("'", "") for port in listed
        )

    ends = f"{ports(model.inputs)} -> {ports(model.outputs)}"
    return f"ONNX opset {model.opset}, {plural(len(model.proto.graph.node), 'node')}, {ends}"


def check_fit(
    query: Query, models: Mapping[str, Model | None], profile: str | None, lint: bool = True
) -> tuple[Query, list[Finding]]:
    """The query with its tensors in their true roles, and all findings. None stands for a model that does not run."""
    findings: list[Finding] = []
    if usable := {name: model for name, model in models.items() if model is not None and None not in models.values()}:
        try:
            instance, findings = bind(query, assign_models(query, usable))
            query = instance.query if instance else query
        except VnnkitError as fault:
            findings = list(fault.findings)
    if profile == "vnncomp" and query.generation == 1:
        findings += [fault for model in usable.values() for fault in unscorable_model(model)]
    return query, [*findings, *(lints(query) if lint else ())]


def unscorable_model(model: Model) -> Iterator[Finding]:
    types = [port.element_type for port in model.inputs]
    if len(model.outputs) != 1 or types not in ([onnx.TensorProto.FLOAT], [onnx.TensorProto.DOUBLE]):
        message = "the competition's 1.0 scorer needs one float32 or float64 input, and one output"
        yield Finding("scorer-form", message, model.name)
