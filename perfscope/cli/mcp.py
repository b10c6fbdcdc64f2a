"""``perfscope mcp``."""

import sys
from contextlib import suppress

from perfscope.cli import llm_options
from perfscope.cli.output import say
from perfscope.cli.serve import RunPython
from perfscope.core.errors import missing_extra


def mcp(
    run_python: RunPython = False,
    llm: llm_options.Llm = None,
    llm_url: llm_options.LlmUrl = None,
    llm_max_calls: llm_options.LlmMaxCalls = None,
    llm_max_tokens: llm_options.LlmMaxTokens = None,
    llm_max_seconds: llm_options.LlmMaxSeconds = None,
    llm_timeout: llm_options.LlmTimeout = None,
    llm_concurrency: llm_options.LlmConcurrency = None,
) -> None:
    """Give a coding agent report, diff, predict and rank, over MCP."""
    try:
        from mcp.server.mcpserver import MCPServer  # noqa: F401
    except ImportError as error:
        raise missing_extra("perfscope mcp", "the mcp package (2.0 or later)", "mcp") from error
    from perfscope.server.mcp import create_server

    forecaster = llm_options.llm_forecaster(
        llm, llm_url, llm_max_calls, llm_max_tokens, llm_max_seconds, llm_timeout, llm_concurrency
    )
    if sys.stdin.isatty():
        say(
            "Waiting for an MCP client on standard input. docs/reference/serve.md says how to set one up. Ctrl-D stops."
        )
    with suppress(KeyboardInterrupt):
        create_server([forecaster] if forecaster else [], run_python=run_python).run("stdio")
