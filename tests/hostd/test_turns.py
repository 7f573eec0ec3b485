import asyncio

from stockade_hostd.lifecycle.turns import Turns


async def test_starts_go_in_order_and_orgs_alternate():
    turns, order, running = Turns(2), [], set()

    async def start(name):
        async with turns.take(name[0]):
            order.append(name)
            running.add(name)
            assert len(running) <= 2
            await asyncio.sleep(0.001)
            running.remove(name)

    starts = [asyncio.create_task(start(name)) for name in ("a1", "a2", "a3", "a4", "a5", "a6", "b1", "b2")]
    await asyncio.sleep(0)
    starts.pop(3).cancel()
    await asyncio.gather(*starts)
    assert [name for name in order if name[0] == "a"] == ["a1", "a2", "a3", "a5", "a6"]
    assert order.index("b2") < order.index("a6")
    await turns.spare()


async def test_a_start_that_hangs_holds_up_no_other():
    turns = Turns(1, seconds=0.01)
    async with turns.take("a"), asyncio.timeout(30), turns.take("b"):
        spare = asyncio.create_task(turns.spare())
        await asyncio.sleep(0)
        assert not spare.done()
    await spare
