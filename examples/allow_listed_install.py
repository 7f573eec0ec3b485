"""Install a package from one index, and show that nothing else can be reached.

python examples/allow_listed_install.py INDEX_URL PACKAGE [OTHER_HOST...]
"""

import sys
from urllib.parse import urlsplit

from stockade import Sandbox


def main(index_url: str, package: str, *other_hosts: str) -> None:
    """`other_hosts` is for an index that keeps its files elsewhere."""
    index = urlsplit(index_url)
    allowed = [index.netloc, *other_hosts]
    plain_http = ["--trusted-host", index.netloc] if index.scheme == "http" else []
    with Sandbox.create(egress={"allow": allowed}, ttl_seconds=900) as sandbox:
        installed = sandbox.exec(
            ["pip", "install", "--user", "--index-url", index_url, *plain_http, package]
        ).check()
        print(installed.stdout.splitlines()[-1])

        refused = sandbox.exec(["curl", "--silent", "--show-error", "http://elsewhere.test/"])
        print("Another host:", refused.stderr.strip())
        print(f"Both are recorded: stockade audit events --resource {sandbox.id}")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
