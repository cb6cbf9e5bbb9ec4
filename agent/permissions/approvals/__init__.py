"""Prompts that ask people to approve a call or a plan, or to answer a question.

`user_prompts` opens and closes a prompt, and `decisions` records a person's response. `agent.turn.approval_gate`
decides when a prompt is needed, and lets the call run once it is approved.
"""
