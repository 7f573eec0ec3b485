"""A size that is chosen at create."""

from tests.gateway.inprocess.rig import ok

SIZE = {"cpu": 2, "memory_mb": 2048, "disk_mb": 300}


def size_of(sandbox):
    return {name: sandbox[name] for name in SIZE}


async def create(org, **fields):
    return ok(await org.post("/v1/sandboxes", json=fields))


async def test_copies_and_wakes_keep_the_size_and_other_sandboxes_do_not_get_it(rig, org):
    usual, sized = await create(org), await create(org, **SIZE)
    asked = rig.host.requests("CreateSandbox")[-1].image.size
    assert {name: getattr(asked, name) for name in SIZE} == size_of(sized) == SIZE
    assert sized["generation"] == usual["generation"]

    path = f"/v1/sandboxes/{sized['id']}"
    snapshot = ok(await org.post(f"{path}/snapshots"))["id"]
    (child,) = ok(await org.post(f"{path}/fork"))["children"]
    ok(await org.post(f"{path}/hibernate"))
    copies = [child, ok(await org.post(f"{path}/wake")), await create(org, from_snapshot=snapshot, cpu=2)]
    assert [size_of(one) for one in copies] == [SIZE] * 3
    refused = await org.post("/v1/sandboxes", json={"from_snapshot": snapshot, "cpu": 1})
    assert (refused.status_code, refused.json()["code"]) == (400, "size_is_fixed")

    assert size_of(await create(org, cpu=usual["cpu"])) == size_of(usual)
    assert not rig.host.requests("CreateSandbox")[-1].image.HasField("size")
    assert size_of(await create(org, cpu=3)) == size_of(usual) | {"cpu": 3}

    made = ok(await org.post("/sandboxes", json={"cpuCount": 2, "memoryMB": 1024}))
    described = ok(await org.get(f"/sandboxes/{made['sandboxID']}"))
    assert (described["cpuCount"], described["memoryMB"]) == (2, 1024)


async def test_a_size_out_of_range_is_refused_by_name(org):
    for name, value in (("cpu", 0), ("cpu", 33), ("cpu", 1.5), ("memory_mb", 64), ("disk_mb", "1G")):
        refused = await org.post("/v1/sandboxes", json={name: value})
        assert refused.status_code == 400 and name in refused.json()["error"]
