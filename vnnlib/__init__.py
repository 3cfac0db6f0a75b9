"""The reference toolkit for VNN-LIB. Each name is imported when it is first used, so that small jobs start fast."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "diagnostics": ["Finding", "VnnkitError"],
    "query.builder": ["Property", "all_of", "any_of"],
    "query.linear": ["read_vnnlib_simple"],
    "query.printer": ["format_query"],
    "query.read": ["parse_query", "read_query"],
    "query.tree": ["Query"],
    "witness.judge": ["validate"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vnnkit' has no attribute {name!r}")
    return getattr(import_module(f"vnnkit.{_HOMES[name]}"), name)
