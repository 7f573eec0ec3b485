"""`stockade grant` and `stockade outcome`, against a gateway that listens."""

import asyncio
import os
import subprocess
import sys

from stockade_gateway.core.principal import Principal
from tests.gateway.inprocess.rig import ok, running_rig
from tests.gateway.inprocess.test_cutoff import listening
from tests.gateway.inprocess.test_grants import WITH_SECRET, Files, new_key, refused


async def test_a_secret_is_granted_and_taken_back_and_a_denial_is_explained():
    async with running_rig(Files) as rig, listening(rig.gateway) as (address, _):
        org = await rig.new_org()
        ci = await new_key(rig, org)

        async def stockade(key, line):
            environment = {"STOCKADE_URL": f"http://{address}", "STOCKADE_API_KEY": key.headers["X-API-Key"]}
            argv = [sys.executable, "-m", "stockade", *line.split()]
            options = {"env": os.environ | environment, "input": "hush", "capture_output": True, "text": True}
            done = await asyncio.to_thread(subprocess.run, argv, **options)
            assert done.returncode == 0, done.stderr
            return done.stdout

        await stockade(org, "secret set token --host api.test --grant key:ci")
        sandbox = ok(await ci.post("/v1/sandboxes", json={"egress": WITH_SECRET}))["id"]
        assert ci.id in await stockade(org, "grant rm secret:token key:ci")
        assert refused(await ci.post("/v1/sandboxes", json={"egress": WITH_SECRET}))

        facts = {"port": 443, "protocol": "tcp", "rule": "deny-all", "policy": "deny-all", "count": 2}
        host = Principal.system(org.id, org.slug).caller
        rig.host.record(host, "egress.denied", sandbox, destination="a.test", **facts)
        ok(await ci.delete(f"/v1/sandboxes/{sandbox}"))
        told = await stockade(ci, f"outcome {sandbox}")
        assert "was deleted" in told and "stockade create --allow a.test" in told
