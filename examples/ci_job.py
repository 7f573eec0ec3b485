"""A CI job: copy a directory into a sandbox, stream a command's output, and end with its exit code.

python examples/ci_job.py DIRECTORY 'python -m unittest'
"""

import sys
import tarfile
import tempfile

from stockade import Sandbox

TIMEOUT_SECONDS = 600


def main(directory: str, command: str) -> int:
    with Sandbox.create(ttl_seconds=TIMEOUT_SECONDS + 60, metadata={"purpose": "ci"}) as sandbox:
        with tempfile.TemporaryFile() as archive:
            with tarfile.open(fileobj=archive, mode="w") as tar:
                tar.add(directory, arcname="source")
            archive.seek(0)
            sandbox.files.write("source.tar", archive)
        sandbox.exec(["tar", "-xf", "source.tar"]).check()

        with sandbox.stream(command, cwd="source", env={"CI": "true"}, timeout=TIMEOUT_SECONDS) as output:
            for piece in output:
                print(piece.text, end="", flush=True)
        assert output.exit
        print(f"The job {output.exit.summary}. Its record: stockade audit events --resource {sandbox.id}")
        return output.exit.exit_code


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(main(*sys.argv[1:]))
