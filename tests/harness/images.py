"""Official images that only some tests need."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from stockade_guest.images import cached_official_images, prepare
from stockade_guest.images.cache import cache_directory
from stockade_guest.images.recipes import RECIPES


def built_templates():
    """`base`, and the other official templates that this machine has built."""
    return {"base", *(image.manifest.template for image in cached_official_images())}


def require_image(template):
    """Without it a test is skipped, except in CI, where it fails."""
    if template not in built_templates():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{template} is not built here: python -m stockade_guest.images build {template}")


def offer_only(templates, directory):
    """Makes `directory` an image cache without the other templates. A gateway uploads all that it finds."""
    prepare(*templates)
    shared = cache_directory()
    (own := directory / shared.name).mkdir(parents=True)
    others = tuple(f"image-{name}." for name in RECIPES if name not in templates)
    for entry in shared.iterdir():
        if entry.is_dir() and not entry.name.startswith((".", *others)):
            (own / entry.name).symlink_to(entry)


@contextmanager
def offering(templates):
    """The environment of an install that has only these official templates."""
    with tempfile.TemporaryDirectory(prefix="stockade-images-") as directory:
        os.chmod(directory, 0o755)
        offer_only(templates, Path(directory))
        yield {"STOCKADE_IMAGE_CACHE": directory}
