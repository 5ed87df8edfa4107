"""What every result offers: text, HTML in notebooks, a dict and a table."""

from html import escape
from typing import Any

import pandas as pd

from lvfit.core.text import number


class Report:
    """A subclass writes `__str__`, with a title first and its tables indented, and these two."""

    def to_dict(self) -> dict[str, Any]:
        """Everything, in JSON's types."""
        raise NotImplementedError

    def to_pandas(self) -> pd.DataFrame:
        """The main table."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        title, *rest = str(self).splitlines()
        # A line above an indented one only names a table of the text.
        lines = zip(rest, [*rest[1:], ""], strict=False)
        remarks = [
            line
            for line, below in lines
            if not line.startswith(" ")
            and (":" in line or "," in line or not below.startswith(" "))
        ]
        table = self.to_pandas().to_html(float_format=number, na_rep="", max_rows=60, border=0)
        paragraphs = "".join(f"<p>{escape(line.removeprefix('- '))}</p>" for line in remarks)
        return f"<div><p><strong>{escape(title)}</strong></p>{table}{paragraphs}</div>"
