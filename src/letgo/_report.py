"""The Report that users get: the model's, with its renderings."""

from dataclasses import fields
from typing import Any, Self

from letgo._model import report as model
from letgo._render.json import report_to_dict
from letgo._render.text import render_text


class Report(model.Report):
    """letgo's answer: a `verdict`, and the `findings` behind it."""

    @classmethod
    def _of(cls, report: model.Report) -> Self:
        return cls(**{field.name: getattr(report, field.name) for field in fields(report)})

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, as plain data."""
        return report_to_dict(self)

    def assert_pass(self) -> None:
        """Raise an AssertionError with the text report, unless the verdict is `pass`."""
        __tracebackhide__ = True
        if self.verdict != "pass":
            raise AssertionError(str(self))

    def __str__(self) -> str:
        return render_text(self)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        from letgo._render.html import render_fragment

        return render_fragment(self)
