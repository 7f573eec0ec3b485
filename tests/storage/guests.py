"""A process in a guest that holds random bytes in memory, and gives their checksum when asked."""

_HOLD = """
import os, random, sys, zlib
held = [random.randbytes(1 << 20) for _ in range(int(sys.argv[1]))] + [os.urandom(48)]
while True:
    with open("/tmp/ask") as ask:
        what = ask.read().strip()
    total = 0
    for part in held if what == "checksum" else ():
        total = zlib.crc32(part, total)
    with open("/tmp/answer", "w") as answer:
        answer.write(held[-1].hex() if what == "marker" else str(total))
"""


def hold(sandbox, mib):
    """Start the process, and return the checksum."""
    sandbox.exec("mkfifo /tmp/ask /tmp/answer").check()
    sandbox.start(["python", "-S", "-c", _HOLD, str(mib)])
    return ask(sandbox, "checksum")


def ask(sandbox, what):
    """`what` is "checksum" or "marker"."""
    return sandbox.exec(f"echo {what} > /tmp/ask; cat /tmp/answer", timeout=280).check().stdout
