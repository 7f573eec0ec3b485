"""A LangChain deep agent whose shell and files are in a microVM: `langchain_agent.py MODEL TASK`."""

import sys
from typing import Any

from deepagents import create_deep_agent
from e2b import Sandbox
from langchain_e2b import E2BSandbox


def solve(model: Any, task: str) -> str:
    with Sandbox.create(timeout=600) as sandbox:
        agent = create_deep_agent(model, backend=E2BSandbox(sandbox=sandbox))
        return str(agent.invoke({"messages": [("user", task)]})["messages"][-1].content)


if __name__ == "__main__":
    print(solve(*sys.argv[1:3]))
