"""A query bound to its models: which ONNX tensor each declared tensor is."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx import numpy_helper

from vnnkit import spec
from vnnkit.converters.networks import NetworkLike, load_network
from vnnkit.diagnostics import Finding, VnnkitError, errors, past_limit, tolerate
from vnnkit.files import PathLike
from vnnkit.model.model import Array, Model, Port
from vnnkit.model.structure import isomorphic
from vnnkit.query.analysis.region import plain_hull
from vnnkit.query.helpers import without_helpers
from vnnkit.query.query import Query
from vnnkit.query.reading.read import as_query
from vnnkit.query.transform import redeclared, unsafe_region
from vnnkit.query.tree import Compare, Network, Number, Role, Tensor, Variable

T = TypeVar("T")
_RANDOM_TRIALS, _FAR = 16, 1000.0
Networks = NetworkLike | Mapping[str, NetworkLike]


@dataclass(frozen=True)
class Link:
    """The ONNX tensor behind a declared one, with the shape and type that it has when the model runs."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass(frozen=True)
class Instance:
    """`models` has one for every network, and `links` one for every tensor.

    `examples` has a value for each input tensor, in its link's shape and type, at which the models run.
    """

    query: Query
    models: Mapping[str, Model]
    links: Mapping[str, Link]
    examples: Mapping[str, Array] = field(repr=False)
    warnings: tuple[Finding, ...] = ()

    def replay(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """The value of every tensor on onnxruntime, with the inputs rounded to the models' types."""
        values = {}
        for network in self.query.networks:
            feeds = {}
            for tensor in network.with_role(Role.INPUT):
                link = self.links[tensor.name]
                with np.errstate(all="ignore"):
                    values[tensor.name] = np.asarray(inputs[tensor.name]).astype(link.dtype).reshape(tensor.shape)
                feeds[link.name] = values[tensor.name].reshape(link.shape)
            computed = [tensor for tensor in network.tensors if tensor.role is not Role.INPUT]
            results = self.models[network.name].run(feeds, [self.links[tensor.name].name for tensor in computed])
            values |= {t.name: result.reshape(t.shape) for t, result in zip(computed, results, strict=False)}
        return values

    def same_model(self, first: str, second: str) -> bool:
        """Whether these two networks have equal models, in one file or in two."""
        one, other = self.models[first], self.models[second]
        return one is other or (not one.fed and one.proto == other.proto)

    def type_of(self, variable: int) -> np.dtype[Any]:
        return self.links[self.query.tensor_of(variable).name].dtype

    def split(self, point: Array) -> dict[str, Array]:
        """The input tensors in a flat vector of all inputs."""
        return {t.name: point[t.span] for t in self.query.tensors if t.role is Role.INPUT}


def open_instance(query: PathLike | Query, networks: Networks, safe_region: bool = False) -> Instance:
    """Read, load and bind. Departures become warnings, and anything worse raises."""
    query = as_query(query)
    given = networks if isinstance(networks, Mapping) else {"": networks}
    sources = assign_models(query, given)
    models = {name: load_network(source, shape_hint=declared_shape(query, name)) for name, source in sources.items()}
    instance, findings = bind(query, models)
    warnings = tolerate([*query.warnings, *(f for model in models.values() for f in model.findings), *findings])
    assert instance is not None
    query = unsafe_region(instance.query) if safe_region else instance.query
    return replace(instance, query=replace(query, assertions=(*query.assertions, *_held(instance))), warnings=warnings)


def _held(instance: Instance) -> Iterator[Compare]:
    """What `initialized` says, as assertions: each element of such an input equals the model's initializer."""
    for tensor in instance.query.tensors:
        if tensor.initialized:
            for variable, value in enumerate(instance.examples[tensor.name].ravel().tolist(), tensor.start):
                if not math.isfinite(value):
                    raise instance.query.source.error("unsupported", tensor.at, f"{tensor.name} holds {value}")
                yield Compare("==", Variable(variable), Number(Fraction(value)), tensor.at)


def declared_shape(query: Query, name: str) -> tuple[int, ...] | None:
    """The shape of a network's only input; a lone network needs no name. Unrolled names tell no shape."""
    networks = [network for network in query.networks if network.name == name] or query.networks
    inputs = [tensor for network in networks for tensor in network.with_role(Role.INPUT)]
    if len(inputs) != 1 or (query.generation == 1 and len(inputs[0].shape) == 1):
        return None
    return inputs[0].shape


def assign_models(query: Query, networks: Mapping[str, T]) -> dict[str, T]:
    """One model for each network that is not `equal-to` another. A lone model needs no name, and 1.0 ignores it."""
    needed = [network.name for network in query.networks if not network.equal_to]
    given = dict(networks)
    if len(given) == len(needed) == 1 and (query.generation == 1 or "" in given):
        return {needed[0]: given.popitem()[1]}
    if set(given) != set(needed):
        names = ", ".join(name or "one without a name" for name in given) or "none"
        hint = "give " + " ".join(f"--network {name}=MODEL" for name in needed)
        raise query.source.error("networks", None, f"the query needs models for {', '.join(needed)}; got {names}", hint)
    return given


def bind(query: Query, models: Mapping[str, Model]) -> tuple[Instance | None, list[Finding]]:
    """The instance, unless the findings leave the binding in doubt."""
    every = {network.name: models[network.equal_to or network.name] for network in query.networks}
    if query.generation == 1:
        query = _without_helpers(query, every[query.networks[0].name])
    binder = _Binder(query)
    try:
        networks = [binder.network(network, every[network.name]) for network in query.networks]
    except VnnkitError as refusal:
        return None, [*binder.findings, *refusal.findings]
    for network in query.networks:
        if network.isomorphic_to and not isomorphic(every[network.name], every[network.isomorphic_to]):
            message = f"the models of {network.name} and {network.isomorphic_to} are not the same graph"
            binder.findings.append(query.source.finding("not-isomorphic", network.at, message))
    if any(not spec.rules()[finding.code].departure for finding in errors(binder.findings)):
        return None, binder.findings
    return Instance(redeclared(query, networks), every, binder.links, binder.examples), binder.findings


def _without_helpers(query: Query, model: Model) -> Query:
    """Variables beside the model's inputs and an output are helpers, if the assertions give each of them a value."""
    names = {tensor.name for tensor in query.tensors}
    strangers = names - {"X", "Y", *model.node_outputs, *(port.name for port in model.inputs)}
    if not strangers or len(names - strangers) <= len(model.inputs):
        return query
    return without_helpers(query, strangers) or query


class _Binder:
    def __init__(self, query: Query) -> None:
        self._query = query
        self.findings: list[Finding] = []
        self.links: dict[str, Link] = {}
        self.examples: dict[str, Array] = {}

    def _report(self, code: str, tensor: Tensor | Network, message: str, hint: str | None = None) -> None:
        self.findings.append(self._query.source.finding(code, tensor.at, message, hint))

    def network(self, network: Network, model: Model) -> Network:
        match = self._by_name if self._query.generation == 1 else self._by_position
        pairs = sorted(match(network, model), key=lambda pair: list(Role).index(pair[0].role))
        ports = {port.name: port for port in (*model.listed_inputs, *model.outputs)}
        inputs = [(tensor, name) for tensor, name in pairs if tensor.role is Role.INPUT]
        for tensor, name in inputs:
            self._link(tensor, name, np.zeros(self._input_shape(tensor, ports[name], model), ports[name].dtype))
        computed = [(tensor, name) for tensor, name in pairs if tensor.role is not Role.INPUT]
        results = self._first_run(model, [tensor for tensor, _ in inputs], [name for _, name in computed])
        for (tensor, name), value in zip(computed, results, strict=False):
            self._link(tensor, name, value)
        return replace(network, tensors=tuple(tensor for tensor, _ in pairs))

    def _first_run(self, model: Model, inputs: list[Tensor], wanted: list[str]) -> list[Array]:
        """A model may stop with an error outside the query's region, as when it divides by an integer input."""
        refusals = []
        for point in self._trial_points(all(self.links[tensor.name].dtype.kind == "f" for tensor in inputs)):
            self.examples |= {tensor.name: self._example(tensor, model, point) for tensor in inputs}
            try:
                return model.run({self.links[t.name].name: self.examples[t.name] for t in inputs}, wanted)
            except VnnkitError as refusal:
                refusals.append(refusal)
                # This raises if onnxruntime refuses the model itself, at any input.
                model.session()
        raise refusals[0]

    def _trial_points(self, zeros_first: bool) -> Iterator[Array]:
        """Vectors of all inputs. Finding the region takes time on a large query, and floats seldom need it."""
        zeros = np.zeros(self._query.input_count)
        if zeros_first:
            yield zeros
        with suppress(VnnkitError):
            lower, upper = plain_hull(self._query) or (zeros - np.inf, zeros + np.inf)
            for guess in (1, -1):
                yield np.clip(zeros + guess, lower, upper)
            for end in (lower, upper):
                yield np.where(np.isfinite(end), end, 0)
            random, low, high = np.random.default_rng(0), np.clip(-_FAR, lower, upper), np.clip(_FAR, lower, upper)
            for _ in range(_RANDOM_TRIALS):
                yield random.uniform(low, high)
        yield zeros

    def _example(self, tensor: Tensor, model: Model, point: Array) -> Array:
        link = self.links[tensor.name]
        if tensor.initialized and link.name in model.initializers:
            return numpy_helper.to_array(model.initializers[link.name])
        # In 1.0, only the model tells that a tensor is an input.
        if tensor.span.stop > len(point) or tensor.size != math.prod(link.shape):
            return np.zeros(link.shape, link.dtype)
        values = point[tensor.span] if link.dtype.kind == "f" else point[tensor.span].round()
        with np.errstate(all="ignore"):
            return values.astype(link.dtype).reshape(link.shape)

    def _by_position(self, network: Network, model: Model) -> Iterator[tuple[Tensor, str]]:
        declared = network.with_role(Role.INPUT)
        inputs = model.listed_inputs if len(declared) == len(model.listed_inputs) else model.inputs
        for role, ports in ((Role.INPUT, inputs), (Role.OUTPUT, model.outputs)):
            tensors = network.with_role(role)
            if len(tensors) != len(ports):
                message = f"{network.name} declares {len(tensors)} {role} tensors, but {model.name} has {len(ports)}"
                hint = model.output_choices() if role is Role.OUTPUT else None
                raise self._query.source.error("count-mismatch", network.at, message, hint)
            for tensor, port in zip(tensors, ports, strict=True):
                if tensor.initialized and port.name not in model.initializers:
                    self._report("no-initializer", tensor, f"the model's input `{port.name}` has no initializer")
                yield tensor, port.name
        for tensor in network.with_role(Role.HIDDEN):
            if tensor.onnx_name in model.node_outputs:
                yield tensor, tensor.onnx_name
            else:
                named = [node.output[0] for node in model.proto.graph.node if node.name == tensor.onnx_name]
                hint = f'that is a node; its output is "{named[0]}"' if named else None
                self._report("unknown-tensor", tensor, f"no node of {model.name} writes `{tensor.onnx_name}`", hint)

    def _by_name(self, network: Network, model: Model) -> Iterator[tuple[Tensor, str]]:
        roles = dict.fromkeys(model.node_outputs, Role.HIDDEN) | {port.name: Role.OUTPUT for port in model.outputs}
        roles |= {port.name: Role.INPUT for port in model.inputs}
        usual = {name: p[0].name for name, p in (("X", model.inputs), ("Y", model.outputs)) if len(p) == 1}
        taken: dict[str, Tensor] = {}
        strangers = []
        for tensor in network.tensors:
            own = tensor.name if tensor.name in roles else None
            name = usual.get(tensor.name, own)
            if name is None:
                strangers.append(tensor)
            elif name in taken or (own not in (None, name) and roles[tensor.name] is not Role.HIDDEN):
                other = taken[name].name if name in taken else f"its tensor `{own}`"
                message = f"{tensor.name} could be the {roles[name]} `{name}` of {model.name}, or {other} could"
                raise self._query.source.error("ambiguous-name", tensor.at, message)
            else:
                taken[name] = tensor
        free = [port.name for port in (*model.inputs, *model.outputs) if port.name not in taken]
        offered = "it has " + ", ".join(f"`{port.name}`" for port in (*model.inputs, *model.outputs))
        if choices := model.output_choices():
            offered += f"; {choices}"
        for tensor in strangers:
            message = f"{model.name} has no tensor `{tensor.name}`"
            fitting = [name for name in free if roles[name] is tensor.role]
            named_by_role = len(strangers) == 1 or tensor.name in ("x", "y")
            if len(fitting) != 1 or not named_by_role or fitting[0] in taken:
                raise self._query.source.error("unknown-tensor", tensor.at, message, offered)
            self._report("tensor-name", tensor, f"{message}; only its {tensor.role} `{fitting[0]}` is left", offered)
            taken[fitting[0]] = tensor
        for port in model.inputs:
            if port.name not in taken:
                raise self._query.source.error("count-mismatch", None, f"the input `{port.name}` is not declared")
        for name, tensor in taken.items():
            yield replace(tensor, role=roles[name], onnx_name=name if roles[name] is Role.HIDDEN else None), name

    def _input_shape(self, tensor: Tensor, port: Port, model: Model) -> tuple[int, ...]:
        """Dynamic axes take the declared sizes. Where ranks differ they are 1, but for a lone one past the first."""
        if port.element_type == onnx.TensorProto.UNDEFINED:
            raise self._query.source.error("unsupported", tensor.at, f"the model's input `{port.name}` is no tensor")
        if port.shape is None:
            return tensor.shape
        if len(port.shape) == len(tensor.shape):
            shape = [size or declared for size, declared in zip(port.shape, tensor.shape, strict=True)]
        else:
            shape = [size or 1 for size in port.shape]
            if len(dynamic := [axis for axis, size in enumerate(port.shape) if axis and size is None]) == 1:
                shape[dynamic[0]] = max(1, tensor.size // math.prod(shape))
        if math.prod(shape) > spec.limit("elements"):
            raise past_limit("elements", model.name)
        return tuple(shape)

    def _link(self, tensor: Tensor, name: str, value: Array) -> None:
        self.links[tensor.name] = Link(name, value.shape, value.dtype)
        actual = f"the model's `{name}`"
        shapes = f"{tensor.name} has the shape {list(tensor.shape)}, but {actual} has {list(value.shape)}"
        unrolled = self._query.generation == 1 and len(tensor.shape) == 1
        if tensor.size != value.size:
            self._report(
                "count-mismatch", tensor, f"{tensor.name} has {tensor.size} elements, but {actual} has {value.size}"
            )
        elif not unrolled and _without_ones(tensor.shape) != _without_ones(value.shape):
            self._report("shape-mismatch", tensor, shapes)
        elif self._query.generation == 2 and tensor.shape != value.shape:
            self._report("shape-ones", tensor, shapes, f"declare {list(value.shape)}")
        if tensor.element_type not in ("real", value.dtype.name):
            message = f"{tensor.name} is {tensor.element_type}, but {actual} is {value.dtype.name}"
            self._report("type-mismatch", tensor, message, f"declare {value.dtype.name}, or `real` throughout")


def _without_ones(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]
