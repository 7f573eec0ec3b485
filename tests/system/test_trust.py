"""A real JVM in a guest, and a host that has an injected secret."""

import subprocess
from pathlib import Path

import pytest

from tests.harness.programs import program


@pytest.mark.soak
@pytest.mark.timeout(1200)
def test_java_reaches_it_whether_the_secret_or_java_came_first(stack, new_sandbox, internet, tmp_path):
    jlink, javac = (program(name, "apt-get install default-jdk-headless") for name in ("jlink", "javac"))
    subprocess.run([jlink, "--add-modules=jdk.crypto.ec", "--output", jdk := tmp_path / "jdk"], check=True)
    subprocess.run([javac, "-d", jdk, Path(__file__).parent.parent / "harness/Fetch.java"], check=True)
    client, site = stack.new_org()[1], internet.serve("java.secret.test", tls=True)
    client.secrets.set("api", "Bearer java", host=site.name)
    for secrets in (["api"], []):
        sandbox = new_sandbox(client=client, egress={"secrets": secrets}, ttl_seconds=1200)
        sandbox.files.upload(jdk, "jdk")
        if not secrets:
            sandbox.egress.set({"secrets": ["api"]})
        fetched = sandbox.exec(["jdk/bin/java", "-Xint", "-cp", "jdk", "Fetch", site.url], timeout=500)
        assert fetched.check().stdout == "200\n"
    assert [request.headers["Authorization"] for request in site.requests] == ["Bearer java"] * 2
