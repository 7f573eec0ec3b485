"""Follows a Dockerfile's instructions, and packs the last stage as a root filesystem."""

import asyncio
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from stockade_gateway.templates.building import copying
from stockade_gateway.templates.building.bases import Bases
from stockade_gateway.templates.building.dockerfile import Instruction
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.layers import Workspace
from stockade_gateway.templates.building.log import BuildLog
from stockade_gateway.templates.building.machine import BuildMachine
from stockade_gateway.templates.building.request import BuildRequest
from stockade_gateway.templates.building.stage import Stage, number
from stockade_gateway.templates.building.step_cache import StepCache
from stockade_gateway.templates.building.tree import Node, Tree, walk, write_tar
from stockade_guest.images.squashfs import packing
from stockade_services.errors import StockadeError

_PLATFORM = "linux/amd64"
_PLATFORM_ARGS = {
    f"{side}{part}": value
    for side in ("BUILD", "TARGET")
    for part, value in (("PLATFORM", _PLATFORM), ("OS", "linux"), ("ARCH", "amd64"))
}


class Assembly:
    def __init__(
        self,
        request: BuildRequest,
        workspace: Workspace,
        context: Tree,
        bases: Bases,
        machine: BuildMachine,
        cache: StepCache,
        log: BuildLog,
    ) -> None:
        self._request, self._workspace, self._context = request, workspace, context
        self._bases, self._machine, self._cache, self._log = bases, machine, cache, log
        self._preamble = self._stage = Stage([], "", {}, "", "/", args=dict(_PLATFORM_ARGS))
        self._stages: dict[str, Stage] = {}
        self._stage_count = 0
        self._in_machine = ""
        self.steps_run = self.steps_cached = 0

    async def follow(self, instructions: Sequence[Instruction]) -> Stage:
        for position, instruction in enumerate(instructions, start=1):
            shown = f"{instruction.keyword} {' '.join(instruction.text.split())}"
            self._log.say(f"[{position}/{len(instructions)}] line {instruction.line}: {shown}")
            try:
                await self._follow(instruction)
            except StockadeError as error:
                raise BuildFailed(f"{instruction.keyword}: {error.message}", instruction.line) from error
        return self._stage

    async def _follow(self, instruction: Instruction) -> None:
        stage = self._stage
        match instruction.keyword:
            case "FROM":
                await self._begin_stage(instruction)
            case "ARG":
                stage.declare_args(instruction, self._request.build_args, self._preamble.args)
            case "ENV":
                stage.set_env(instruction)
            case "USER":
                stage.user, stage.user_line = stage.expand(instruction, instruction.text), instruction.line
            case "SHELL":
                if not (shell := instruction.as_list()):
                    raise BuildFailed('It takes a JSON array, such as ["/bin/bash", "-c"].')
                stage.shell = shell
            case "WORKDIR":
                stage.workdir = stage.absolute(stage.expand(instruction, instruction.text))
                await self._step(instruction, {"kind": "mkdir", "path": stage.workdir, "user": stage.user})
            case "RUN":
                step = {**stage.run_step(instruction), "mounts": instruction.flags.get("mount")}
                await self._step(instruction, step, stage.secrets_for(instruction, self._request.secrets))
            case "COPY" | "ADD":
                await self._copy(instruction)
            case "CMD" | "ENTRYPOINT":
                self._log.say("It is not started in a sandbox. The template's start command is.")

    async def _begin_stage(self, instruction: Instruction) -> None:
        words = self._preamble.words(instruction)
        if not (len(words) == 1 or (len(words) == 3 and words[1].upper() == "AS")):
            raise BuildFailed("It takes IMAGE, or IMAGE AS NAME.")
        if self._preamble.expand(instruction, instruction.flag("platform")) not in ("", _PLATFORM):
            raise BuildFailed(f"The only platform is {_PLATFORM}.")
        self._stage = await self._named(words[0])
        for name in (str(self._stage_count), *words[2:]):
            self._stages[name.lower()] = self._stage
        self._stage_count += 1

    async def _named(self, name: str) -> Stage:
        earlier = self._stages.get(name.lower())
        return earlier.successor() if earlier else Stage.on(await self._bases.get(name))

    async def _copy(self, instruction: Instruction) -> None:
        stage = self._stage
        if len(words := stage.words(instruction)) < 2:
            raise BuildFailed("It takes at least one source and a destination.")
        *sources, destination = words
        origin, owner, mode = (
            stage.expand(instruction, instruction.flag(f)) for f in ("from", "chown", "chmod")
        )
        tree, where = self._context, "the build context"
        if origin:
            tree, where = await asyncio.to_thread(Tree, (await self._named(origin)).layers), origin[:200]
        unpack_in = self._workspace if instruction.keyword == "ADD" else None
        selection = await asyncio.to_thread(copying.select, tree, sources, where, unpack_in)
        step = {
            "kind": "copy",
            "path": stage.absolute(destination),
            "may_rename": selection.is_one_file and not destination.endswith(("/", "/.")),
            "user": f"{owner}:{owner}" if owner.isdecimal() else owner,
            "mode": number(mode, 8, "--chmod") if mode else None,
            "content": await asyncio.to_thread(selection.digest),
        }
        await self._step(instruction, step, upload=selection.entries)

    async def _step(
        self,
        instruction: Instruction,
        step: Mapping[str, object],
        secrets: Mapping[str, object] | None = None,
        upload: Iterable[tuple[str, Node]] | None = None,
    ) -> None:
        stage, path = self._stage, self._workspace.new_path()
        key = stage.key_after(step)
        may_reuse = instruction.line < (self._request.no_cache_from_line or instruction.line + 1)
        if is_cached := may_reuse and await self._cache.get(key, path):
            self._log.say("Unchanged, so taken from the cache.")
        else:
            await self._perform({**step, **(secrets or {})}, upload, path)
        layer = await asyncio.to_thread(
            self._workspace.open_file, path, "The step's result", has_whiteouts=True
        )
        stage.add(layer)
        if is_cached:
            self.steps_cached += 1
        else:
            self.steps_run += 1
            self._in_machine = stage.key
            await self._cache.put(key, layer.path)

    async def _perform(
        self, step: Mapping[str, object], upload: Iterable[tuple[str, Node]] | None, layer: Path
    ) -> None:
        stage, scratch = self._stage, self._workspace.directory / "for-the-guest"
        if self._in_machine != stage.key:
            if stage.key not in self._bases.packed:
                await asyncio.to_thread(lambda: pack(Tree(stage.layers), scratch, self._workspace.max_bytes))
            await self._machine.load(self._bases.packed.get(stage.key, scratch))
        if upload is not None:
            with scratch.open("wb") as file:
                await asyncio.to_thread(write_tar, upload, file, self._workspace.max_bytes)
        await self._machine.perform(
            step, None if upload is None else scratch, layer, self._workspace.max_bytes
        )


def pack(tree: Tree, rootfs: Path, max_bytes: int) -> None:
    with packing(rootfs) as stream:
        write_tar(walk(".", tree.root), stream, max_bytes)
