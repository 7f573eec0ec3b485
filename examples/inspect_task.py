"""An Inspect task whose samples each run in a microVM: `inspect eval examples/inspect_task.py --model MODEL`.

With a Dockerfile beside the task, the samples start from that image.
"""

from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash


@task
def count_lines() -> Task:
    samples = [
        Sample("How many lines has data.txt?", target=str(count), files={"data.txt": "a line\n" * count})
        for count in (17, 42)
    ]
    return Task(samples, solver=[use_tools(bash()), generate()], scorer=includes(), sandbox="stockade")
