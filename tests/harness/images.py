"""Official images that only some tests need."""

import os

import pytest

from stockade_guest.images import cached_official_images


def require_image(template):
    """Without it a test is skipped, except in CI, where it fails."""
    if template not in [image.manifest.template for image in cached_official_images()]:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up(f"{template} is not built here: python -m stockade_guest.images build {template}")
