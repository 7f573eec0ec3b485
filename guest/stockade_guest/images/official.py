"""Builds the official images from their recipes."""

from dataclasses import dataclass
from pathlib import Path

from stockade_guest.images import debian
from stockade_guest.images.boot import boot_artifacts
from stockade_guest.images.cache import Entry
from stockade_guest.images.manifest import FileDigest, Manifest
from stockade_guest.images.programs import ImageBuildError, Progress, silent
from stockade_guest.images.recipes import RECIPES, Recipe

_ROOTFS = "rootfs.squashfs"


@dataclass(frozen=True)
class OfficialImage:
    manifest: Manifest
    rootfs: Path

    @property
    def packages(self) -> Path:
        """The .deb files that a cached image was made from."""
        return self.rootfs.parent / "packages"


def prepare(*names: str, progress: Progress = silent) -> None:
    """Build what is missing for guests of these templates to boot without a network."""
    recipes = [_recipe(name) for name in names]
    boot_artifacts(progress)
    for recipe in recipes:
        official_image(recipe.name, progress)


def official_image(name: str, progress: Progress = silent) -> OfficialImage:
    """The machine's cached image of this template, built if there is none."""
    recipe = _recipe(name)

    def build(out: Path) -> None:
        progress(f"Building the {name} image, once for this machine")
        rootfs = out / _ROOTFS
        debian.install(recipe.packages, recipe.setup, rootfs, progress, keep_packages_in=out / "packages")
        (out / "digest.json").write_text(FileDigest.of(rootfs).model_dump_json())

    directory = _entry(recipe).ensure(build)
    digest = FileDigest.model_validate_json((directory / "digest.json").read_bytes())
    return OfficialImage(recipe.manifest(digest), directory / _ROOTFS)


def fresh_official_image(name: str, directory: Path, progress: Progress, sources: str = "") -> OfficialImage:
    """Build in `directory` from the packages that the mirror has now, leaving the cache alone."""
    recipe = _recipe(name)
    rootfs = directory / _ROOTFS
    debian.install(recipe.packages, recipe.setup, rootfs, progress, sources=sources)
    return OfficialImage(recipe.manifest(FileDigest.of(rootfs)), rootfs)


def cached_official_images() -> list[OfficialImage]:
    return [official_image(name) for name, recipe in RECIPES.items() if _entry(recipe).exists()]


def _entry(recipe: Recipe) -> Entry:
    return Entry(f"image-{recipe.name}", debian.SUITE, recipe.packages, recipe.setup)


def _recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise ImageBuildError(f"{name!r} is not an official template. They are: {', '.join(RECIPES)}.")
    return RECIPES[name]
