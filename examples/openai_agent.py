"""An agent of the OpenAI Agents SDK whose shell is in a microVM: `openai_agent.py MODEL TASK`."""

import asyncio
import sys
from typing import Any

from agents import RunConfig, Runner
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell


async def solve(model: Any, task: str) -> str:
    agent = SandboxAgent(name="Worker", model=model, capabilities=[Shell()])
    # By default the adapter pauses a sandbox at its deadline, and so keeps it.
    options = E2BSandboxClientOptions("e2b", timeout=600, on_timeout="kill", auto_resume=False)
    sandbox = SandboxRunConfig(client=E2BSandboxClient(), options=options)
    result = await Runner.run(agent, task, run_config=RunConfig(sandbox=sandbox, tracing_disabled=True))
    return str(result.final_output)


if __name__ == "__main__":
    print(asyncio.run(solve(*sys.argv[1:3])))
