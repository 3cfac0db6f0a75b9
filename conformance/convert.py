"""`convert`: a query into another version, a model into the table, or a benchmark into its published form."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vnnkit.conformance.translate import convert_query
from vnnkit.diagnostics import error
from vnnkit.files import PathLike, locate, plain_name
from vnnkit.kinds import QUERY_SUFFIXES
from vnnkit.query.query import Query

if TYPE_CHECKING:
    pass


def converter_for(source: object) -> Callable[..., Any]:
    path = locate(source) if isinstance(source, str | Path) else None
    if isinstance(source, Query) or (path and plain_name(path).suffix.lower() in QUERY_SUFFIXES):
        return convert_query
    if path and path.is_dir() and not (path / "saved_model.pb").exists():
        from vnnkit.conformance.publish import convert_benchmark

        return convert_benchmark
    from vnnkit.converters.convert import convert_model

    return convert_model


def convert(source: Any, target: PathLike | None = None, **options: Any) -> Any:
    """`convert_query`, `convert_benchmark` or `convert_model`, whichever fits the source, with its options."""
    function = (
        convert_query
        if "to" in options and isinstance(source, str | Path) and locate(source).is_file()
        else converter_for(source)
    )
    if foreign := sorted(options.keys() - inspect.signature(function).parameters.keys()):
        kind = function.__name__.removeprefix("convert_")
        raise error("bad-argument", f"converting a {kind} has no option `{foreign[0].replace('_', '-')}`")
    return function(source, target, **options)
