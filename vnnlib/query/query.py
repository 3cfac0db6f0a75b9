"""A query as users hold it."""

from vnnkit.query.forms.linear import LinearForm, linear_form
from vnnkit.query.tree import Statement


class Query(Statement):
    """A statement, with the forms that can be derived from it."""

    def linear_form(self) -> LinearForm:
        """The alternatives of the query, as arrays."""
        return linear_form(self)

    def _repr_html_(self) -> str:
        from vnnkit import markup

        rows = ([each.name, each.role.value, each.element_type, list(each.shape)] for each in self.tensors)
        headline = markup.headline(f"VNN-LIB {self.version}", self.source.name)
        return headline + markup.table(["Tensor", "Role", "Type", "Shape"], rows) + markup.findings(self.warnings)
