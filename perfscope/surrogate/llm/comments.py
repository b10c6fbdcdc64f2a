"""Source without the parts that only speak to a reader, so that a candidate's claims about itself are not sent."""

import ast
import re
import warnings
from functools import lru_cache

_C_LIKE = {"cuda", "cu", "c", "c++", "cpp", "cxx", "hip", "opencl", "sycl", "metal", "cutlass", "glsl", "hlsl", "ptx"}
_PYTHON = {"python", "py", "triton", "pytorch", "torch", "numba", "jax", "pallas", "tilelang", "cutedsl", "helion"}

_SPLICE = re.compile(r"\\[ \t]*\n")
_C_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))
    |(?:u8|[uUL])?R"(?P<tag>[^\s()\\]{0,16})\(.*?(?:\)(?P=tag)"|\Z)
    |"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n]){1,8}'
    |\d(?:'?\w|\.)*+|\w++""",
    re.DOTALL | re.VERBOSE,
)
_DIRECTIVE = re.compile(r"\s*#\s*(\w+)\s*(.*)")
_NEVER = re.compile(r"[(\s]*(?:0|false)[)\s]*")
_PYTHON_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*|^[ \t]*[rRuU]?(?P<doc>\"\"\"|''')(?:\\.|.)*?(?:(?P=doc)|\Z))
    |(?P<long>\"\"\"|''')(?:\\.|.)*?(?:(?P=long)|\Z)|"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'""",
    re.DOTALL | re.VERBOSE | re.MULTILINE,
)
_EMBEDDED_C = re.compile(r"__global__|__device__|__kernel\b|#include\b|torch::Tensor")
_ONLY_PYTHON = re.compile(r"^[ \t]*def \w+\(", re.MULTILINE)
_HASH_COMMENT = re.compile(r"(?:^|(?<=\s))#(?![a-z\[]).*", re.MULTILINE)


@lru_cache(maxsize=256)
def without_comments(source: str, language: str) -> str:
    """Comments, docstrings, disabled blocks and blank lines go. Strings stay, as they are part of the program."""
    text, language = re.sub(r"\r\n?", "\n", source.lstrip("\ufeff")), language.strip().lower()
    if language in _C_LIKE:
        # cuda is the default, so Python often comes under that name. Read as C, it would keep # and lose //.
        code = _c_like(text)
        text = _python(text) if language == "cuda" and _ONLY_PYTHON.search(code) else code
    elif language in _PYTHON:
        text = _python(text)
    else:
        text = _other(text, language)
    return "\n".join(line.rstrip() for line in text.split("\n") if line.strip())


def _blank_comment(match: re.Match[str]) -> str:
    return " " if match["comment"] else match[0]


def _c_like(text: str) -> str:
    kept = []
    disabled = 0
    for line in _C_TOKEN.sub(_blank_comment, _SPLICE.sub("", text)).split("\n"):
        directive = _DIRECTIVE.match(line)
        word, rest = directive.groups() if directive else ("", "")
        if disabled == 1 and word in ("else", "elif"):
            disabled = 0
            kept.append("#if 1" if word == "else" else f"#if {rest}")
        elif disabled:
            disabled += word.startswith("if") - (word == "endif")
        elif word == "if" and _NEVER.fullmatch(rest):
            disabled = 1
        elif word not in ("warning", "line", "ident") and not (word == "pragma" and rest.startswith("message")):
            kept.append(line)
    return "\n".join(kept)


class _Unspoken(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        return ast.Pass() if isinstance(node.value, ast.Constant | ast.JoinedStr) else self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(node.value, str) and _EMBEDDED_C.search(node.value):
            return ast.Constant(without_comments(node.value, "cuda"))
        return node

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [statement for statement in body if not isinstance(statement, ast.Pass)] or body[:1]
        return node


def _python(text: str) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.unparse(_Unspoken().visit(ast.parse(text)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return _PYTHON_TOKEN.sub(_blank_comment, text)


def _other(text: str, language: str) -> str:
    from pygments.lexers import get_lexer_by_name
    from pygments.token import Comment, String, is_token_subtype
    from pygments.util import ClassNotFound

    try:
        lexer = get_lexer_by_name(language)
    except ClassNotFound:
        looks_like_python = re.search(r"^[ \t]*(?:def \w+\(|import \w)", text, re.MULTILINE)
        return _python(text) if looks_like_python else _HASH_COMMENT.sub("", _c_like(text))
    kept = []
    for kind, token in lexer.get_tokens(text):
        directive = kind is Comment.Preproc or kind is Comment.PreprocFile
        spoken = is_token_subtype(kind, String.Doc) or (is_token_subtype(kind, Comment) and not directive)
        gap = "\n" if token.endswith("\n") else " "
        kept.append(gap if spoken else token)
    return "".join(kept)
