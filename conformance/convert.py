"""`convert`: a query into another version, a model into the table, or a benchmark into its published form."""

import inspect
from collections.abc import Callable
from typing import Any

from vnnkit.conformance.translate import convert_query
from vnnkit.diagnostics import error
from vnnkit.files import PathLike
from vnnkit.kinds import Kind, is_path, kind_of
from vnnkit.query.query import Query


def converter_for(source: object, format: str | None = None) -> Callable[..., Any]:
    """Only a model has a `format`."""
    if is_path(source) and format is None:
        kind = kind_of(source)
    else:
        kind = Kind.QUERY if isinstance(source, Query) else Kind.MODEL
    if kind is Kind.QUERY:
        return convert_query
    if kind is Kind.MODEL:
        from vnnkit.conformance.models.convert import convert_model

        return convert_model
    from vnnkit.conformance.publish import convert_benchmark

    return convert_benchmark


def convert(source: Any, target: PathLike | None = None, **options: Any) -> Any:
    """`convert_query`, `convert_benchmark` or `convert_model`, whichever fits the source, with its options."""
    function = converter_for(source, options.get("format"))
    if foreign := sorted(options.keys() - inspect.signature(function).parameters.keys()):
        kind = function.__name__.removeprefix("convert_")
        raise error("bad-argument", f"converting a {kind} has no option `{foreign[0].replace('_', '-')}`")
    return function(source, target, **options)
