"""The HTML report: one page that works offline, and the findings alone for notebooks."""

from letgo._render.html.document import render_fragment, render_page

__all__ = ["render_fragment", "render_page"]
