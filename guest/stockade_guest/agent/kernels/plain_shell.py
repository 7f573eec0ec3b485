"""Runs cells in an image that has no IPython."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
import linecache
import re
import sys
import types
from typing import Any

_NOTEBOOK_LINE = re.compile(r"^([ \t]*)(!|%pip\b|%cd\b|%matplotlib\b)(.*)$", re.MULTILINE)


def _notebook_line(match: re.Match[str]) -> str:
    indent, command, rest = match[1], match[2], match[3].strip()
    if command == "%matplotlib":
        return f"{indent}pass"
    if command == "%cd":
        return f"{indent}__import__('os').chdir(__import__('os').path.expanduser({rest!r}))"
    line = f"{sys.executable} -m pip {rest}" if command == "%pip" else rest
    run = f"__import__('subprocess').run({line!r}, shell=True)"
    return f"{indent}_ = {run}; __import__('_stockade_kernel').installs.refresh()"


class _Shell:
    def __init__(self, context: Any) -> None:
        self._context = context
        self._names = vars(context.main)
        self._first_names = dict(self._names)
        self._count = 0

    def reset(self) -> None:
        self._names.clear()
        self._names.update(self._first_names)
        self._count = 0

    def run(self, code: str) -> None:
        self._count += 1
        name = f"<cell {self._count}>"
        linecache.cache[name] = (len(code), None, [f"{line}\n" for line in code.splitlines()], name)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        tree: Any = None
        with contextlib.suppress(SyntaxError):
            tree = compile(code, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        if tree is None:
            plain = _NOTEBOOK_LINE.sub(_notebook_line, code)
            tree = compile(plain, name, "exec", flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        self._evaluate(compile(tree, name, "exec", flags, dont_inherit=True))
        if last:
            value = self._evaluate(
                compile(ast.Expression(last.value), name, "eval", flags, dont_inherit=True)
            )
            if value is not None and not code.rstrip().endswith(";"):
                vars(builtins)["_"] = value
                self._context.publish(self._context.formats_of(value), is_main=True)

    def _evaluate(self, compiled: types.CodeType) -> Any:
        value = eval(compiled, self._names)
        return self._context.wait_for(value) if compiled.co_flags & inspect.CO_COROUTINE else value


start = _Shell
