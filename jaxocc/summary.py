"""A report that reads well both as text and in a notebook."""

import textwrap
from collections.abc import Mapping, Sequence
from html import escape
from typing import Self

import pandas as pd


class Summary(str):
    """Text, which a notebook shows as HTML."""

    html: str

    def __new__(
        cls,
        title: str,
        lines: Sequence[str] = (),
        tables: Mapping[str, pd.DataFrame] | None = None,
        lists: Mapping[str, Sequence[str]] | None = None,
    ) -> Self:
        text = [title, *lines]
        html = [f"<p><b>{escape(title)}</b><br>{'<br>'.join(map(escape, lines))}</p>"]
        for heading, table in (tables or {}).items():
            if len(table):
                text += ["", heading, table.to_string(float_format=_number, na_rep="-")]
                html += [
                    f"<p>{escape(heading)}</p>",
                    table.to_html(float_format=_number, na_rep="-", border=0),
                ]
        for heading, items in (lists or {}).items():
            if items:
                wrapped = (
                    textwrap.fill(item, 88, initial_indent="- ", subsequent_indent="  ")
                    for item in items
                )
                text += ["", heading, *wrapped]
                bullets = "".join(f"<li>{escape(item)}</li>" for item in items)
                html.append(f"<p><b>{escape(heading)}</b></p><ul>{bullets}</ul>")
        summary = super().__new__(cls, "\n".join(text))
        summary.html = f'<div class="mathjax_ignore tex2jax_ignore">{"".join(html)}</div>'
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def _number(value: float) -> str:
    return f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1e5 else f"{value:.3g}"


class Report:
    """Something that shows as its `summary`."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
