"""``perfscope serve``."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from perfscope.cli import llm_options
from perfscope.cli.output import say

Port = Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")]
Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen. Any other address needs a token.")]
TokenFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Holds the token. By default it is $PERFSCOPE_TOKEN, if set.")
]
AllowHost = Annotated[
    list[str] | None, typer.Option(metavar="NAME", help="A name to answer to, such as a proxy's. Needs a token.")
]
RunPython = Annotated[
    bool, typer.Option("--run-python", help="Run the Python candidates that are sent, confined, to forecast them.")
]


def serve(
    port: Port = 8750,
    host: Host = "127.0.0.1",
    token_file: TokenFile = None,
    allow_host: AllowHost = None,
    run_python: RunPython = False,
    llm: llm_options.Llm = None,
    llm_url: llm_options.LlmUrl = None,
    llm_max_calls: llm_options.LlmMaxCalls = None,
    llm_max_tokens: llm_options.LlmMaxTokens = None,
    llm_max_seconds: llm_options.LlmMaxSeconds = None,
    llm_timeout: llm_options.LlmTimeout = None,
    llm_concurrency: llm_options.LlmConcurrency = None,
) -> None:
    """Serve predict, rank and stored searches over HTTP."""
    from perfscope.server.access import Access, read_token
    from perfscope.server.listen import listen, run

    access = Access(host, read_token(token_file), allow_host or ())
    forecaster = llm_options.llm_forecaster(
        llm, llm_url, llm_max_calls, llm_max_tokens, llm_max_seconds, llm_timeout, llm_concurrency
    )
    listener, url = listen(host, port)
    with listener:
        from perfscope.server.app import create_app

        app = create_app(access, forecasters=[forecaster] if forecaster else [], run_python=run_python)
        announce(url, f"Serving at {url} (/docs describes the routes).")
        run(app, listener)


def announce(url: str, message: str) -> None:
    """A script that reads standard output gets the URL alone, once requests will be answered."""
    say(f"{message}\nPress Ctrl-C to stop.")
    if not sys.stdout.isatty():
        print(url, flush=True)
