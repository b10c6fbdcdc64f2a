"""Controls. Each stands for one key of the URL, and changes it."""

import json
from collections.abc import Mapping, Sequence

from dash import dcc, html

from perfscope.core.catalogue import catalogue
from perfscope.dashboard.address import Address
from perfscope.dashboard.widgets import Child, attributes
from perfscope.views.layout import one_line

Options = Mapping[str, str] | Sequence[str]
"""Values with their labels, or values that are their own."""


def text(address: Address, key: str, label: str, default: str = "", *, hint: str = "", css: str = "") -> html.Div:
    """assets/typing.js puts a plain input in the box. Dash's own moves the caret and rewrites text while one types."""
    drawn = attributes(data_name=key, data_value=address.text(key, default), data_hint=default or hint)
    parts = [html.Label(label, htmlFor=f"typed-{key}"), html.Div(className="box", **drawn)]
    return html.Div(parts, id={"typed": key}, className=f"field typed {css}".strip())


def search(address: Address, label: str) -> html.Div:
    return text(address, "find", label, hint=label, css="search")


def one(key: str, label: str, options: Options, value: str | None, *, blank: str = "", css: str = "") -> html.Div:
    """With ``blank``, which says what that means, the choice may be left open."""
    control = dcc.Dropdown(
        id={"field": key},
        options=_options(options),
        value=value or None,
        clearable=bool(blank),
        searchable=len(options) > 12,
        placeholder=blank or "Choose",
    )
    return _labelled(label, control, css)


def several(key: str, label: str, options: Options, values: Sequence[str]) -> html.Div:
    control = dcc.Dropdown(
        id={"field": key}, options=_options(options), value=list(values), multi=True, placeholder="Choose"
    )
    return _labelled(label, control, "wide")


def paste(key: str, label: str, action: str, hint: str, content: str = "", *, several: bool = False) -> html.Form:
    """A box for text too long for a URL. The server keeps the text, and the key holds its digest."""
    area = html.Textarea(content, name="text", placeholder=hint, rows=6, spellCheck="false", wrap="off")
    buttons = [
        html.Button(action, type="submit", className="button primary"),
        html.Button("Choose files" if several else "Choose a file", type="button", className="button", value="choose"),
    ]
    return html.Form(
        [html.Label([html.Span(label), area]), html.Div(buttons, className="actions"), html.Div(className="status")],
        name=key,
        className="paste several" if several else "paste",
    )


def example(kind: str, label: str, css: str = "") -> html.Form:
    """A button that has the server make the example of this kind, and then shows it."""
    button = html.Button(label, type="submit", className=f"button {css}".strip())
    return html.Form([button, html.Div(className="status")], name=kind, className="example")


def row(*controls: Child) -> html.Div:
    return html.Div(list(controls), className="fields")


def gpus() -> list[str]:
    return [gpu.id for gpu in catalogue()]


def _options(options: Options) -> list[dict[str, str]]:
    labels = options if isinstance(options, Mapping) else {value: value for value in options}
    return [{"value": value, "label": one_line(label)} for value, label in labels.items()]


def _labelled(label: str, control: Child, css: str) -> html.Div:
    target = json.dumps(control.id, separators=(",", ":"))
    # Dash also reports a field when it appears, which the script tells from an edit by this value.
    drawn = attributes(data_value=json.dumps(control.value, separators=(",", ":")))
    return html.Div([html.Label(label, htmlFor=target), control], className=f"field {css}".strip(), **drawn)
