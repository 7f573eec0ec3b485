"""A search by forking: prepare once, try each idea in a copy, and go on from the best."""

import asyncio
from contextlib import AsyncExitStack

from stockade import AsyncSandbox

PREPARE = """
import numpy
x = numpy.linspace(-1, 1, 40)
y = 4 * x**3 - 2 * x + numpy.random.default_rng(1).normal(0, 0.1, 40)
"""
TRY = """
model = numpy.polynomial.Polynomial.fit(x[::2], y[::2], {degree})
float(numpy.mean((model(x[1::2]) - y[1::2]) ** 2))
"""
DEGREES = [1, 3, 15]


async def error_of(sandbox: AsyncSandbox, degree: int) -> float:
    execution = await sandbox.run_code(TRY.format(degree=degree))
    return float(execution.check().text or "inf")


async def main() -> None:
    async with AsyncExitStack() as sandboxes:
        parent = await sandboxes.enter_async_context(await AsyncSandbox.create("code-interpreter"))
        (await parent.run_code(PREPARE)).check()

        forks = [await sandboxes.enter_async_context(fork) for fork in await parent.fork(len(DEGREES))]
        errors = await asyncio.gather(*map(error_of, forks, DEGREES))
        for degree, error in zip(DEGREES, errors, strict=True):
            print(f"degree {degree}: error {error:.3f}")

        winner = forks[errors.index(min(errors))]
        print(
            "The best fork still holds its model, of degree", (await winner.run_code("model.degree()")).text
        )


if __name__ == "__main__":
    asyncio.run(main())
