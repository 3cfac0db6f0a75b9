"""Opening the instances of a benchmark, which share their files."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from vnnkit.converters.networks import load_network
from vnnkit.diagnostics import error
from vnnkit.files import locate
from vnnkit.instance import Instance, open_instance
from vnnkit.model.model import Model
from vnnkit.query.query import Query
from vnnkit.query.reading.read import read_query

T = TypeVar("T")

_KEPT = 4


def without_equal(query: Query, models: Mapping[str, T]) -> dict[str, T]:
    """`instances.csv` may list a model for an `equal-to` network, which `verify` refuses."""
    equal = {network.name for network in query.networks if network.equal_to}
    return {name: model for name, model in models.items() if name not in equal}


class Loader:
    """Keeps the last few queries, and the last row's models, which may be large. Files must not change meanwhile."""

    def __init__(self) -> None:
        self.query = lru_cache(_KEPT)(read_query)
        self._models: dict[Path, Model] = {}

    def models(self, paths: Mapping[str, Path]) -> dict[str, Model]:
        self._models = {path: model for path, model in self._models.items() if path in paths.values()}
        for path in paths.values():
            if path not in self._models:
                self._models[path] = load_network(path)
        return {name: self._models[path] for name, path in paths.items()}

    def require(self, query_path: Path, models: Mapping[str, Path]) -> None:
        """Raise unless the query is there and the models load. The query, which may be huge, is not read."""
        if not locate(query_path).is_file():
            raise error("unreadable", "there is no such file", query_path)
        self.models(models)

    def parts(self, query_path: Path, models: Mapping[str, Path]) -> tuple[Query, dict[str, Model]]:
        query = self.query(query_path)
        return query, self.models(without_equal(query, models))

    def instance(self, query_path: Path, models: Mapping[str, Path], safe_region: bool = False) -> Instance:
        return open_instance(*self.parts(query_path, models), safe_region)
