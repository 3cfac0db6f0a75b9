"""A query as users hold it."""

from vnnkit.query.forms.linear import LinearForm, linear_form
from vnnkit.query.tree import Statement


class Query(Statement):
    """A statement, with the forms that can be derived from it."""

    def linear_form(self) -> LinearForm:
        """The alternatives of the query, as arrays."""
        return linear_form(self)
