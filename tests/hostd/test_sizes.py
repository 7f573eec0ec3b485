"""The bounds on bakes in other sizes than their image's."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from stockade_hostd.images import sizes
from stockade_hostd.images.bakes import Bake, Bakes
from stockade_hostd.images.generations import Image
from stockade_hostd.images.sizes import Size
from stockade_services.errors import Conflict, Exhausted
from stockade_services.tasks import Tasks


def size(cpu):
    return Size(cpu=cpu, memory_mb=512, disk_mb=64)


async def test_the_sizes_used_longest_ago_go_and_those_in_use_stay(tmp_path, monkeypatch):
    made = [
        Bake(id=f"b{n}", generation="g", org_id="", guest_kernel="6", size=size(n) if n else None)
        for n in range(5)
    ]
    for number, bake in enumerate(made):
        (tmp_path / f"g/{number:016}").mkdir(parents=True)
        (tmp_path / f"g/{number:016}/bake.json").write_text(bake.model_dump_json())
    settings = SimpleNamespace(share_bakes=False, max_sized_bakes=1)
    bakes = Bakes(settings, Mock(images=tmp_path), *[None] * 7)

    async def kept():
        await bakes.drop_surplus({"b1"})
        return sorted(int(place.name) for place in (tmp_path / "g").iterdir())

    for number in (4, 3):
        bakes.local(made[number])
    assert await kept() == [0, 1, 3, 4], "one that was just used may be about to start"
    monkeypatch.setattr(sizes, "GRACE_SECONDS", 0)
    assert await kept() == [0, 1, 3]
    assert bakes.local(made[4]).directory is None, "its snapshots now restore from object storage"


@pytest.mark.parametrize(("org_id", "refusal"), [("", Exhausted), ("org", Conflict)])
async def test_a_size_past_the_limit_is_refused_while_others_wait(tmp_path, monkeypatch, org_id, refusal):
    async def never(*_):
        await asyncio.Event().wait()

    def ask(cpu):
        image = Image(Mock(org_id=org_id), "g", tmp_path / "g", b"", size(cpu) if cpu else None)
        return asyncio.ensure_future(bakes.current(None, image, bounded=True))

    monkeypatch.setattr("stockade_hostd.vmm.compatibility.exact", str)
    async with Tasks() as tasks:
        settings = SimpleNamespace(share_bakes=False, max_sized_bakes=2)
        bakes = Bakes(settings, Mock(images=tmp_path), *[None] * 6, tasks)
        bakes._make, bakes.boot_artifacts = never, AsyncMock(return_value=Mock(digest="d"))
        waiting = [ask(cpu) for cpu in (2, 3, 3, None)]
        with pytest.raises(refusal, match=r"2 (new|other) sizes"):
            await ask(4)
        assert all(one.cancel() for one in waiting), "none of these was refused"
