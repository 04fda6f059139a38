"""What dtkit's widgets share: each is live in a notebook, and plain HTML wherever there is no kernel."""

import anywidget
from IPython.display import display

from dtkit.show import markup

SAVED = "This was saved with the notebook. Run the cell again to make it live."


def static_html(name: str, **content: object) -> str:
    """The widget of that name, on `content` alone."""
    script, style = markup.asset(f"{name}.js"), markup.asset(f"{name}.css")
    return markup.part("static", name=name, content=content, script=script, style=style)


class Widget(anywidget.AnyWidget):
    """A subclass gives its HTML as `_repr_html_`."""

    is_live = False

    def _ipython_display_(self) -> None:
        html = self._repr_html_()
        if not self.is_live:
            return display({"text/html": html, "text/plain": repr(self)}, raw=True)
        display({"text/html": markup.part("standby", html=markup.note(SAVED).data + str(html))}, raw=True)
        bundle, metadata = self._repr_mimebundle_() or ({}, {})
        display(bundle | {"text/html": html}, metadata=metadata, raw=True)
