"""An agent's tool: run the model's Python in a sandbox, and give the model what came of it."""

import json

from stockade import Sandbox

TOOL = {
    "name": "python",
    "description": "Run Python with pandas. Variables are kept from one call to the next.",
    "input_schema": {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
}

# What a model might send, given TOOL. The second call has a mistake, and the third mends it.
CALLS = [
    {"code": "import pandas\nsales = pandas.read_csv('sales.csv')\nlen(sales)"},
    {"code": "sales.groupby('area').amount.sum()"},
    {"code": "sales.groupby('region').amount.sum().idxmax()"},
]


def call_tool(sandbox: Sandbox, code: str) -> dict[str, str | None]:
    execution = sandbox.run_code(code, timeout=120)
    error = f"{execution.error.name}: {execution.error.value}" if execution.error else None
    return {"output": execution.stdout, "value": execution.text, "error": error}


def main() -> None:
    with Sandbox.create("code-interpreter", metadata={"purpose": "tool-call"}) as sandbox:
        sandbox.files.write("sales.csv", "region,amount\nnorth,120\nsouth,80\nsouth,70\n")
        for call in CALLS:
            print(json.dumps(call_tool(sandbox, **call)))


if __name__ == "__main__":
    main()
