"""The reference toolkit for VNN-LIB. Each name is imported when it is first used, so that small jobs start fast."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_EXPORTS = {
    "conformance.auditing.audit": ["audit"],
    "conformance.checks.check": ["check"],
    "conformance.convert": ["convert"],
    "conformance.translate": ["convert_query"],
    "conformance.benchmarks.balls": ["Ball"],
    "conformance.benchmarks.properties": ["make_property"],
    "conformance.publish": ["convert_benchmark"],
    "conformance.running.run": ["run"],
    "conformance.benchmarks.scaffold": ["new_benchmark"],
    "conformance.entry": ["new_tool"],
    "conformance.suite.suite": ["suite"],
    "conformance.models.compare": ["compare_models"],
    "conformance.models.convert": ["convert_model"],
    "converters.networks": ["load_network"],
    "converters.formats.registry": ["Format"],
    "converters.source": ["Reading", "Source"],
    "diagnostics": ["Finding", "VnnkitError"],
    "plots": ["plot_counterexample", "plot_losses", "plot_reach"],
    "query.builder": ["PairProperty", "Property", "all_of", "any_of"],
    "query.forms.simple": ["read_vnnlib_simple"],
    "query.printer": ["format_query"],
    "query.reading.read": ["parse_query", "read_query"],
    "query.query": ["Query"],
    "robustness.certification": ["Certification"],
    "robustness.certify": ["certify"],
    "robustness.results": ["SampleResult"],
    "robustness.search": ["largest_radius"],
    "training.acc": ["acc"],
    "training.recipe": ["Recipe"],
    "training.train": ["train"],
    "verifier.stars.reach": ["ReachableSet", "reach"],
    "verifier.stars.star": ["Star"],
    "verifier.supports": ["supports"],
    "verifier.verdict": ["Sat", "TimedOut", "Unknown", "Unsat"],
    "verifier.verify": ["verify"],
    "witness.writing": ["format_witness"],
    "witness.judge": ["validate"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vnnkit' has no attribute {name!r}")
    return getattr(import_module(f"vnnkit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
