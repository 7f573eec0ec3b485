"""`python -m stockade_guest.images build NAME...` fills the machine's image cache."""

import argparse
import sys

from stockade_guest.images import ImageBuildError, official_image, prepare
from stockade_guest.images.recipes import RECIPES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m stockade_guest.images", description=__doc__)
    commands = parser.add_subparsers(required=True, dest="command")
    build = commands.add_parser("build", help="build the boot artifacts and these official images")
    build.add_argument("names", nargs="+", choices=RECIPES, metavar="NAME", help=", ".join(RECIPES))
    names = parser.parse_args().names
    try:
        prepare(*names, progress=lambda line: print(line, file=sys.stderr, flush=True))
    except ImageBuildError as error:
        sys.exit(str(error))
    for name in names:
        image = official_image(name)
        print(name, image.manifest.generation, image.rootfs)


if __name__ == "__main__":
    main()
