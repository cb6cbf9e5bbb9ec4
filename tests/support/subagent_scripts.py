"""Scripts for the fake model in tests with subagents, where one model plays the parent and its children."""

from tests.support.fakes.model import Use


def spawn(name, tool="spawn"):
    """A call that starts a subagent, with a task by which `script_sessions` recognises it."""
    return Use(tool, name=name, task=f"TASK {name}")


def script_sessions(model, **answers):
    """Give each session its answers in order, and then repeat its last. The thread's own session is `parent`.

    Returns the requests that each session will have made, under the same names.
    """
    requests = {name: [] for name in answers}

    def script(heard):
        tasks = [(heard.said.rfind(f"TASK {name}"), name) for name in answers if f"TASK {name}" in heard.said]
        name = max(tasks)[1] if tasks else "parent"
        requests[name].append(heard)
        return answers[name][min(len(requests[name]), len(answers[name])) - 1]

    model.script = script
    return requests
