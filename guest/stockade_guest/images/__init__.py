"""What a guest boots from: the kernel, the initramfs, the agent's disk and the official images.

Everything here blocks. The first call builds into the machine's cache; later calls only look there.
"""

from stockade_guest.images.boot import (
    BOOT_MARKER,
    BootArtifacts,
    boot_artifacts,
    kernel_arguments,
)
from stockade_guest.images.disks import make_scratch
from stockade_guest.images.official import OfficialImage, cached_official_images, official_image, prepare
from stockade_guest.images.programs import ImageBuildError

__all__ = [
    "BOOT_MARKER",
    "BootArtifacts",
    "ImageBuildError",
    "OfficialImage",
    "boot_artifacts",
    "cached_official_images",
    "kernel_arguments",
    "make_scratch",
    "official_image",
    "prepare",
]
