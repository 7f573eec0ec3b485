"""Follows a Dockerfile's instructions, stage by stage."""

import asyncio
import posixpath
import re
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from stockade_gateway.templates.building.bases import Bases
from stockade_gateway.templates.building.dockerfile import Instruction, is_true, needed_stages
from stockade_gateway.templates.building.failure import BuildFailed
from stockade_gateway.templates.building.log import BuildLog
from stockade_gateway.templates.building.machine import BuildMachine
from stockade_gateway.templates.building.mounts import mounts_of, secrets_of
from stockade_gateway.templates.building.reader import OpenLayer, Reader
from stockade_gateway.templates.building.request import BuildRequest
from stockade_gateway.templates.building.stage import PROXY_ARGS, Stage, number
from stockade_gateway.templates.building.step_cache import StepCache
from stockade_gateway.templates.building.words import expand_document
from stockade_services.errors import StockadeError

_URL = re.compile(r"https?://")
_GIT = re.compile(r"git@|(git|ssh)://|https?://.*\.git([#?].*)?$")
_PLATFORM = "linux/amd64"
_PLATFORM_NAMES = ("", _PLATFORM, f"{_PLATFORM}/v1", "linux/x86_64", "linux", "amd64", "x86_64")
_PLATFORM_ARGS = {
    f"{side}{part}": value
    for side in ("BUILD", "TARGET")
    for part, value in (("PLATFORM", _PLATFORM), ("OS", "linux"), ("ARCH", "amd64"), ("VARIANT", ""))
}


class Assembly:
    def __init__(
        self,
        request: BuildRequest,
        reader: Reader,
        bases: Bases,
        machine: BuildMachine,
        cache: StepCache,
        log: BuildLog,
    ) -> None:
        self._request, self._reader = request, reader
        self._bases, self._machine, self._cache, self._log = bases, machine, cache, log
        self._preamble = self._stage = Stage([], "", {}, "", "/", args=dict(_PLATFORM_ARGS))
        self._stages: dict[str, Stage] = {}
        self._stage_number = -1
        self._in_machine = ""
        self.steps_run = self.steps_cached = 0

    async def follow(self, instructions: Sequence[Instruction]) -> Stage:
        needed: set[int] = set()
        for position, instruction in enumerate(instructions, start=1):
            if instruction.keyword == "FROM":
                needed = needed or needed_stages(instructions, self._base_of)
                self._stage_number += 1
            if needed and self._stage_number not in needed:
                continue
            shown = f"{instruction.keyword} {' '.join(instruction.text.split())}"
            self._log.say(f"[{position}/{len(instructions)}] line {instruction.line}: {shown}")
            try:
                await self._follow(instruction)
            except StockadeError as error:
                raise BuildFailed(f"{instruction.keyword}: {error.message}", instruction.line) from error
        if self._stage.triggers:
            self._log.say("A template keeps no ONBUILD instructions, so builds from it will not run them.")
        return self._stage

    def _base_of(self, instruction: Instruction) -> str:
        try:
            return self._preamble.words(instruction)[0]
        except BuildFailed as error:
            raise BuildFailed(f"FROM: {error.message}", instruction.line) from error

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
                await self._run(instruction)
            case "VOLUME":
                for path in stage.words(instruction):
                    await self._step(instruction, {"kind": "mkdir", "path": stage.absolute(path), "user": ""})
            case "ONBUILD" if instruction.trigger:
                stage.triggers.append(instruction.trigger)
            case "COPY" | "ADD":
                await self._copy(instruction)
            case "CMD" | "ENTRYPOINT":
                self._log.say("It is not started in a sandbox. The template's start command is.")

    async def _begin_stage(self, instruction: Instruction) -> None:
        words = self._preamble.words(instruction)
        if not (len(words) == 1 or (len(words) == 3 and words[1].upper() == "AS")):
            raise BuildFailed("It takes IMAGE, or IMAGE AS NAME.")
        if self._preamble.expand(instruction, instruction.flag("platform")) not in _PLATFORM_NAMES:
            raise BuildFailed(f"The only platform is {_PLATFORM}.")
        self._stage = await self._named(words[0])
        for name in (str(self._stage_number), *words[2:]):
            self._stages[name.lower()] = self._stage
        triggers, self._stage.triggers = self._stage.triggers, []
        for trigger in triggers:
            self._log.say(f"ONBUILD {trigger.keyword} {' '.join(trigger.text.split())}")
            await self._follow(replace(trigger, line=instruction.line))

    async def _named(self, name: str) -> Stage:
        earlier = self._stages.get(name.lower())
        return earlier.successor() if earlier else Stage.on(await self._bases.get(name))

    async def _layers_of(self, origin: str) -> tuple[list[OpenLayer] | None, str]:
        """The files of a stage or an image, or else of the context, and what errors call them."""
        if not origin:
            return None, "the build context"
        return (await self._named(origin)).layers, origin[:200]

    async def _run(self, instruction: Instruction) -> None:
        stage, given = self._stage, self._request.build_args
        mounts, lent = mounts_of(stage, instruction), []
        for position, mount in enumerate(mounts):
            if mount.source is not None:
                lent.append((str(position), mount.source, *await self._layers_of(mount.origin)))
        step = {**stage.run_step(instruction), "mounts": instruction.flags.get("mount")}
        if mounts:
            step["lent"] = [mount.described for mount in mounts]
            step["content"] = await self._reader.select_mounts(lent)
        env, files = secrets_of(stage, instruction, self._request.secrets)
        env = {name: given[name] for name in PROXY_ARGS if name in given} | stage.variables | env
        await self._step(instruction, step, {"env": env, "secret_files": files}, upload=bool(mounts))

    async def _fetch(self, instruction: Instruction, url: str, *, unpack: bool) -> None:
        """The microVM fetches it, so the build's egress policy applies."""
        if instruction.keyword != "ADD":
            raise BuildFailed("Only ADD takes a URL.")
        trusted = (await asyncio.to_thread(ssl.create_default_context)).get_ca_certs(binary_form=True)
        step = {"kind": "fetch", "url": url, "authorities": "".join(map(ssl.DER_cert_to_PEM_cert, trusted))}
        await self._perform(step, False, path := self._reader.new_path())
        self._in_machine = self._stage.key
        checksum = self._stage.expand(instruction, instruction.flag("checksum"))
        name = unquote(re.split("[?#]", url)[0]).split("/", 3)[3:]
        called = posixpath.basename(posixpath.normpath("/" + "".join(name))) or "download"
        await self._reader.give_download(url, called, path, checksum, unpack=unpack)

    async def _copy(self, instruction: Instruction) -> None:
        stage = self._stage
        if len(words := stage.words(instruction)) < 2:
            raise BuildFailed("It takes at least one source and a destination.")
        *sources, destination = words
        origin, owner, mode = (
            stage.expand(instruction, instruction.flag(f)) for f in ("from", "chown", "chmod")
        )
        unpacks = is_true(instruction.flag("unpack")) if "unpack" in instruction.flags else None
        for document in instruction.documents:
            text = expand_document(document.text, stage.variables) if document.expands else document.text
            await self._reader.give_text(f"<<{document.name}", document.name, text)
        for source in sources:
            _refuse_git(source)
            if _URL.match(source):
                await self._fetch(instruction, source, unpack=bool(unpacks))
            elif "checksum" in instruction.flags:
                raise BuildFailed("--checksum is for a URL.")
        layers, where = await self._layers_of(origin)
        selection = await self._reader.select(
            layers,
            sources,
            where,
            unpack=instruction.keyword == "ADD" and unpacks is not False,
            mode="" if mode.isdecimal() else mode,
            parents="parents" in instruction.flags and is_true(instruction.flag("parents")),
            excluded=[stage.expand(instruction, each) for each in instruction.flags.get("exclude", ())],
        )
        if selection.is_empty and not destination.endswith("/") and re.search(r"[*?]", "".join(sources)):
            return  # It may have meant a file, which a directory must not stand in for.
        step = {
            "kind": "copy",
            "path": stage.absolute(destination),
            "may_rename": selection.is_one_file and not destination.endswith(("/", "/.")),
            "user": f"{owner}:{owner}" if owner.isdecimal() else owner,
            "mode": number(mode, 8, "--chmod") if mode.isdecimal() else None,
            "content": selection.digest,
        }
        await self._step(instruction, step, upload=True)

    async def _step(
        self,
        instruction: Instruction,
        step: Mapping[str, object],
        secrets: Mapping[str, object] | None = None,
        *,
        upload: bool = False,
    ) -> None:
        stage, path = self._stage, self._reader.new_path()
        key = stage.key_after(step)
        may_reuse = instruction.line < (self._request.no_cache_from_line or instruction.line + 1)
        if is_cached := may_reuse and await self._cache.get(key, path):
            self._log.say("Unchanged, so taken from the cache.")
        else:
            await self._perform({**step, **(secrets or {})}, upload, path)
        stage.add(await self._reader.read_step(path))
        if is_cached:
            self.steps_cached += 1
        else:
            self.steps_run += 1
            self._in_machine = stage.key
            await self._cache.put(key, path)
        path.unlink()

    async def _perform(self, step: Mapping[str, object], upload: bool, layer: Path) -> None:
        """With `upload`, the guest is given the reader's last selection."""
        stage, scratch = self._stage, self._reader.directory / "for-the-guest"
        if self._in_machine != stage.key:
            if stage.key not in self._bases.packed:
                await self._reader.pack(stage.layers, scratch)
            await self._machine.load(self._bases.packed.get(stage.key, scratch))
        if upload:
            await self._reader.write_selection(scratch)
        await self._machine.perform(step, scratch if upload else None, layer, self._reader.max_bytes)


def _refuse_git(source: str) -> None:
    if _GIT.match(source):
        raise BuildFailed("A git repository as a source is not supported. Clone it in a RUN step.")
