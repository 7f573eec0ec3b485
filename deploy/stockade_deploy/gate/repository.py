"""What the gate asks of git. It reads objects only, so nothing in the work tree or its attributes matters."""

import hashlib
import subprocess
from dataclasses import dataclass
from pathlib import Path

from stockade_deploy.errors import DeployError

_USUAL_BASES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")


@dataclass(frozen=True)
class Diff:
    paths: tuple[str, ...]
    """A rename counts as both its names."""
    digest: str
    """Of each path with its mode and content before and after. A rebase keeps it unless those change."""


@dataclass(frozen=True)
class Commit:
    id: str
    parent: str | None
    """The first."""
    message: str


class Repository:
    def __init__(self, path: Path) -> None:
        self._path = path
        if self._git("rev-parse", "--is-shallow-repository").strip() == b"true":
            raise DeployError(
                "The gate reads history, and this clone is shallow. Run `git fetch --unshallow`."
            )

    def find(self, name: str) -> str | None:
        found = self._git(
            "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}", ok=(0, 1)
        )
        return found.decode().strip() or None

    def commit(self, name: str) -> str:
        if found := self.find(name):
            return found
        raise DeployError(f"{name!r} is not a commit in this repository.")

    def base(self, name: str | None, head: str) -> str:
        """Where `head` left the named branch: by default the main one or, on that one, its parent."""
        for candidate in [self.commit(name)] if name else filter(None, map(self.find, _USUAL_BASES)):
            fork = self._git("merge-base", candidate, head, ok=(0, 1)).decode().strip()
            if not fork:
                raise DeployError(f"{name or 'The main branch'} and {head[:12]} share no history.")
            if name or fork != head:
                return fork
        if parent := self.find(f"{head}^"):
            return parent
        raise DeployError("There is no earlier commit to compare with.")

    def diff(self, base: str, head: str) -> Diff:
        raw = self._git(
            "diff-tree",
            "-r",
            "-z",
            "--raw",
            "--no-renames",
            "--no-abbrev",
            "--ignore-submodules=none",
            base,
            head,
        )
        fields = raw.split(b"\0")
        changes = sorted(zip(fields[1::2], fields[::2], strict=False))
        digest = hashlib.sha256(b"".join(b"%s\0%s\0" % change for change in changes))
        return Diff(
            tuple(path.decode(errors="replace") for path, _ in changes), f"sha256:{digest.hexdigest()}"
        )

    def commits(self, *selection: str) -> list[Commit]:
        """Oldest first."""
        raw = self._git(
            "log",
            "-z",
            "--reverse",
            "--topo-order",
            "--no-show-signature",
            "--encoding=UTF-8",
            "--format=%H %P%n%B",
            *selection,
            "--",
        )
        found = []
        for text in filter(None, raw.decode(errors="replace").split("\0")):
            ids, _, message = text.partition("\n")
            own, *parents = ids.split()
            found.append(Commit(own, parents[0] if parents else None, message))
        return found

    def read(self, commit: str, path: str) -> bytes | None:
        if not self._git("ls-tree", "--full-tree", commit, "--", path):
            return None
        return self._git("cat-file", "blob", f"{commit}:{path}")

    def _git(self, *arguments: str, ok: tuple[int, ...] = (0,)) -> bytes:
        try:
            done = subprocess.run(
                ["git", "--no-replace-objects", "-C", self._path, *arguments], capture_output=True
            )
        except FileNotFoundError:
            raise DeployError("The gate needs git, which is not installed.") from None
        if done.returncode not in ok:
            raise DeployError(f"git failed: {done.stderr.decode(errors='replace').strip()[:300]}")
        return done.stdout
