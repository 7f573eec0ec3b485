"""Builds the official images from their recipes."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from stockade_guest.images import debian, wheels
from stockade_guest.images.boot import boot_artifacts
from stockade_guest.images.cache import Entry
from stockade_guest.images.manifest import FileDigest, Manifest
from stockade_guest.images.packages import Inventory, take_inventory
from stockade_guest.images.programs import ImageBuildError, Progress, silent
from stockade_guest.images.recipes import RECIPES, Recipe
from stockade_guest.images.squashfs import packing

BUILDER = "builder"
_ROOTFS = "rootfs.squashfs"


@dataclass(frozen=True)
class OfficialImage:
    manifest: Manifest
    rootfs: Path

    @property
    def built_at(self) -> datetime:
        return datetime.fromtimestamp(self.rootfs.stat().st_mtime, UTC)

    @property
    def package_files(self) -> Path:
        """The .deb files that a cached image was made from."""
        return self.rootfs.parent / "packages"

    def inventory(self) -> Inventory:
        """Read once per machine, so that a new home starts quickly."""

        def build(out: Path) -> None:
            (out / "inventory.json").write_text(take_inventory(self.rootfs).model_dump_json())

        entry = Entry(f"inventory-{self.manifest.template}", self.manifest.rootfs.sha256, Inventory().format)
        return Inventory.model_validate_json((entry.ensure(build) / "inventory.json").read_bytes())


def prepare(*names: str, progress: Progress = silent) -> None:
    """Build what is missing for guests of these templates to boot without a network."""
    recipes = [_recipe(name) for name in names]
    with ThreadPoolExecutor(1) as beside:
        booting = beside.submit(boot_artifacts, progress)
        for recipe in recipes:
            official_image(recipe.name, progress).inventory()
        builder_image().inventory()  # A gateway that is not root cannot add it to the cache.
        booting.result()


def official_image(name: str, progress: Progress = silent) -> OfficialImage:
    """The machine's cached image of this template, built if there is none."""
    recipe = _recipe(name)

    def build(out: Path) -> None:
        progress(f"Building the {name} image, once for this machine")
        rootfs = out / _ROOTFS
        _install(recipe, rootfs, progress, keep_packages_in=out / "packages")
        (out / "digest.json").write_text(FileDigest.of(rootfs).model_dump_json())

    directory = _entry(recipe).ensure(build)
    digest = FileDigest.model_validate_json((directory / "digest.json").read_bytes())
    return OfficialImage(recipe.manifest(digest), directory / _ROOTFS)


def fresh_official_image(name: str, directory: Path, progress: Progress, sources: str = "") -> OfficialImage:
    """Build in `directory` from the packages that the mirror has now, leaving the cache alone."""
    recipe = _recipe(name)
    rootfs = directory / _ROOTFS
    _install(recipe, rootfs, progress, sources)
    return OfficialImage(recipe.manifest(FileDigest.of(rootfs)), rootfs)


def builder_image() -> OfficialImage:
    """Where users' build steps run. Its tools are on the agent's disk, so it is empty and needs no patch."""

    def build(out: Path) -> None:
        with packing(out / _ROOTFS) as stream:
            stream.write(bytes(1024))

    rootfs = Entry(f"image-{BUILDER}").ensure(build) / _ROOTFS
    manifest = Manifest(template=BUILDER, rootfs=FileDigest.of(rootfs), cpu=2, memory_mb=2048, disk_mb=32768)
    return OfficialImage(manifest, rootfs)


def cached_official_images() -> list[OfficialImage]:
    return [official_image(name) for name, recipe in RECIPES.items() if _entry(recipe).exists()]


def _install(
    recipe: Recipe, rootfs: Path, progress: Progress, sources: str = "", keep_packages_in: Path | None = None
) -> None:
    with tempfile.TemporaryDirectory(dir=rootfs.parent) as fetched:
        if recipe.pins:
            wheels.download(recipe.pins, Path(fetched), progress)
        debian.install(
            recipe.packages,
            recipe.setup,
            rootfs,
            progress,
            suite=recipe.suite,
            sources=sources,
            wheels=Path(fetched) if recipe.pins else None,
            keep_packages_in=keep_packages_in,
        )


def _entry(recipe: Recipe) -> Entry:
    return Entry(f"image-{recipe.name}", recipe.suite, recipe.packages, recipe.setup, *recipe.pins)


def _recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise ImageBuildError(f"{name!r} is not an official template. They are: {', '.join(RECIPES)}.")
    return RECIPES[name]
