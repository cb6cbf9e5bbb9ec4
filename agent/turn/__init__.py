"""The turn: everything that happens between a request and its answer. Start reading at `machine`.

Inside a commit:

- `transaction` holds the turn's state and changes it, with the help of `tool_calls`, `pending_inputs` and `reply`.
- `approval_gate` decides which tool calls may run, and asks people for approval.
- `accounting`, `outages` and `deleted_content` handle budgets, unavailable models and deletions.

Between two commits:

- `steps` defines the steps and their outcomes, and `executor` carries a step out.
- `model_call` calls the model, while `draft` shows its text.
- `in_call_prompter` and `nested_calls` serve a running tool that asks a question or makes calls of its own.

After a turn, `chore_worker` writes titles and summaries.
"""
