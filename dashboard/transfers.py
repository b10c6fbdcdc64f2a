"""Files in and out: uploads, pasted text, CSV tables and the HTML report."""

import re
from collections.abc import Callable

from flask import Flask, Response, jsonify, request

from perfscope.core.errors import InputError, PerfscopeError
from perfscope.dashboard.address import Address, url
from perfscope.dashboard.page import Page
from perfscope.dashboard.standalone import html_report
from perfscope.workflows.runs.example import example_candidates, example_run
from perfscope.workflows.runs.shelf import Shelf, import_uploads
from perfscope.workflows.searching import pasted

MAX_UPLOAD_BYTES = 2 << 30
_OWN_PAGE = "X-Perfscope"
"""Another site's page cannot send a header of its own choosing."""


def add_routes(server: Flask, shelf: Shelf, page_at: Callable[[Address], Page]) -> None:
    @server.post("/upload")
    def upload() -> Response:
        _check_post(MAX_UPLOAD_BYTES, "Use perfscope import.")
        name = import_uploads([(file.filename or "", file.stream) for file in request.files.getlist("file")])
        return jsonify(url=url("/run", run=name))

    @server.post("/example/run")
    def run_example() -> Response:
        _check_post(1 << 10, "Send nothing.")
        return jsonify(url=url("/run", run=example_run()))

    @server.post("/example/candidates")
    def candidates_example() -> Response:
        _check_post(1 << 10, "Send nothing.")
        return jsonify(url=url("/rank", candidates=pasted.keep(example_candidates().encode(), "example.jsonl")))

    @server.post("/paste")
    def paste() -> Response:
        _check_post(pasted.MAX_BYTES, "Give it to the command line.")
        if files := [(file.filename or "", file.read()) for file in request.files.getlist("file")]:
            return jsonify(digest=pasted.keep_files(files))
        return jsonify(digest=pasted.keep(request.get_data(), "pasted text"))

    @server.get("/<name>.csv")
    def csv(name: str) -> Response:
        address = Address(f"/{name}", request.args.to_dict(flat=False))
        sheet = page_at(address).sheet()
        return _download(sheet.csv(address), f"{sheet.name}.csv", "text/csv")

    @server.get("/run.html")
    def report() -> Response:
        run = shelf.open(request.args.get("run", "")).measured_on(request.args.get("gpu", ""))
        return _download(html_report(run), f"{run.name}.html", "text/html")

    @server.errorhandler(PerfscopeError)
    def refuse(error: PerfscopeError) -> Response:
        return Response(str(error).encode(errors="replace"), 400, mimetype="text/plain")


def _check_post(limit: int, advice: str) -> None:
    if _OWN_PAGE not in request.headers:
        raise InputError("Only the dashboard's own pages may send this. Scripts use /v1 or the command line.")
    if (request.content_length or 0) > limit:
        raise InputError(f"That is over {limit >> 20:,} MB, the limit here. {advice}")


def _download(text: str, name: str, kind: str) -> Response:
    name = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(text.encode(errors="replace"), mimetype=kind, headers=headers)
