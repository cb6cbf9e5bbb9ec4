"""Permissions: who may do what, who may see what, and who must approve first. No policy is decided anywhere else.

Start at `policy`, which gives the verdict on a tool call. `directory` knows the people, `visibility` and `audiences`
say who may see stored content, `budgets` limits spending, and `approvals` handles prompts.
"""
