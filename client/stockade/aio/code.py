"""Interpreters in a sandbox that keep their state from one run to the next."""

import builtins
from collections.abc import Callable, Mapping
from typing import Any

from stockade.aio.transport import AsyncTransport, segment
from stockade.errors import ConnectionFailed
from stockade.resources.code import CodeContext, CodeResult, Execution


class AsyncInterpreter:
    def __init__(self, transport: AsyncTransport, sandbox_path: str) -> None:
        self._transport = transport
        self._path = f"{sandbox_path}/repl/sessions"

    async def run(
        self,
        code: str,
        language: str = "python",
        *,
        context: CodeContext | str | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        on_stdout: Callable[[str], object] | None = None,
        on_stderr: Callable[[str], object] | None = None,
        on_result: Callable[[CodeResult], object] | None = None,
    ) -> Execution:
        """Run code in `context`, or in the default one of "python", "bash" or "javascript".

        An error or a timeout is in the result, and keeps the state; `check()` raises on it.
        """
        body = {"code": code, "env": dict(env or {}), "timeout_ms": timeout and max(1, round(timeout * 1000))}
        facts: dict[str, Any] = {}
        results: builtins.list[CodeResult] = []
        output: dict[str, builtins.list[str]] = {"stdout": [], "stderr": []}
        path = f"{self._of(context or language)}/run/stream"
        async with self._transport.events("POST", path, json=body) as frames:
            async for name, data in frames:
                if name in output:
                    output[name].append(data["chunk"])
                    if listener := on_stdout if name == "stdout" else on_stderr:
                        listener(data["chunk"])
                elif name == "result":
                    results.append(CodeResult.model_validate(data))
                    if on_result:
                        on_result(results[-1])
                else:
                    facts.update({"error": data} if name == "exception" else data)
        if "exit_code" not in facts:
            raise ConnectionFailed("The output ended before the code did.", code="connection_lost")
        texts = {name: "".join(chunks) for name, chunks in output.items()}
        return Execution.model_validate({**facts, **texts, "results": results})

    async def create(self, language: str = "python", *, cwd: str | None = None) -> CodeContext:
        """A context with state of its own."""
        body = {"language": language, "cwd": cwd}
        return CodeContext.model_validate(await self._transport.json("POST", self._path, json=body))

    async def list(self) -> builtins.list[CodeContext]:
        return [CodeContext.model_validate(item) for item in await self._transport.json("GET", self._path)]

    async def restart(self, context: CodeContext | str = "python") -> None:
        await self._transport.request("POST", f"{self._of(context)}/restart")

    async def remove(self, context: CodeContext | str) -> None:
        await self._transport.request("DELETE", self._of(context))

    def _of(self, context: CodeContext | str) -> str:
        return f"{self._path}/{segment(context if isinstance(context, str) else context.id)}"
