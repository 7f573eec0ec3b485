"""The examples, each with a scripted model that runs one command and repeats what it saw."""

import pytest

from stockade import Client

COMMAND = "echo $((6 * 7)) from $(hostname)"


def assert_ran_in_a_sandbox_now_gone(answer):
    sandbox_id = answer.partition("42 from ")[2].split()[0]
    assert sandbox_id in [each.id for each in Client().sandboxes.list(status="deleted")]


def test_langchain():
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    from examples.langchain_agent import solve

    class Scripted(BaseChatModel):
        @property
        def _llm_type(self):
            return "scripted"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, stop=None, **_):
            call = {"name": "execute", "args": {"command": COMMAND}, "id": "1"}
            last = messages[-1]
            reply = AIMessage(last.content) if last.type == "tool" else AIMessage("", tool_calls=[call])
            return ChatResult(generations=[ChatGeneration(message=reply)])

    assert_ran_in_a_sandbox_now_gone(solve(Scripted(), "Multiply."))


async def test_openai_agents():
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    from examples.openai_agent import solve

    model = ScriptedModel(
        [
            [function_call("exec_command", {"cmd": COMMAND, "yield_time_ms": 30_000}, call_id="1")],
            ModelStep(responder=lambda call: [assistant_message(call.input[-1]["output"])]),
        ]
    )
    assert_ran_in_a_sandbox_now_gone(await solve(model, "Multiply."))


def evaluate(task, command, tmp_path, **options):
    from inspect_ai import eval
    from inspect_ai.log import read_eval_log
    from inspect_ai.model import ModelOutput, ModelUsage, get_model

    def reply(messages, *_):
        if messages[-1].role == "tool":
            output = ModelOutput.from_content("scripted", messages[-1].text)
        else:
            output = ModelOutput.for_tool_call("scripted", "bash", {"command": command})
        output.usage = ModelUsage()  # Or the mock would download a tokenizer to count with.
        return output

    model = get_model("mockllm/model", custom_outputs=reply)
    (log,) = eval(task, model=model, log_dir=str(tmp_path / "logs"), display="none", **options)
    assert log.status == "success", log.error
    return read_eval_log(log.location)


def test_inspect_logs_each_samples_sandbox(tmp_path):
    from examples.inspect_task import count_lines

    log = evaluate(count_lines(), "wc -l data.txt; hostname", tmp_path)
    assert log.results.scores[0].metrics["accuracy"].value == 1
    deleted = {each.id: each.info for each in Client().sandboxes.list(status="deleted")}
    for sample in log.samples:
        facts = sample.store["stockade"]
        assert facts["sandbox_id"] == sample.output.completion.split()[-1]
        assert [event.data for event in sample.events if event.event == "info"] == [facts]
        assert deleted[facts["sandbox_id"]].metadata["inspect_sample"] == str(sample.id)
    assert len({sample.store["stockade"]["sandbox_id"] for sample in log.samples}) == 2


def task_in(directory):
    from examples import inspect_task

    with open(inspect_task.__file__) as source:
        (directory / "task.py").write_text(source.read())
    return "task.py"


def test_inspect_builds_the_tasks_dockerfile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Dockerfile").write_text("FROM base\nENV NOTE=built\n")
    log = evaluate(task_in(tmp_path), "echo $NOTE", tmp_path, limit=1)
    assert log.samples[0].output.completion == "built\n"


def test_inspect_refuses_a_compose_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "compose.yaml").write_text("services:\n  default: {image: a}\n  database: {image: b}\n")
    with pytest.raises(Exception, match="no compose file"):
        evaluate(task_in(tmp_path), "true", tmp_path)
