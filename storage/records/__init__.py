"""The frozen dataclasses that queries take and return.

A record's field names are its column names or JSON keys, so renaming a field needs a migration. Times are Unix seconds.
"""

from storage.records.messages import Arrival, File, Input, Message, Mode, Replay, Role
from storage.records.origins import Copy, Origin, Restriction, Rights, combined
from storage.records.people import Person
from storage.records.posts import Content, Part, Post, PostKind, Progress
from storage.records.prompts import Deed, Prompt, PromptKind, PromptState, Terms
from storage.records.runs import Delivery, Job, Run, RunState, StepOutput
from storage.records.sessions import ANYONE, Binding, Choices, Kind, Session, Thread, family_of
from storage.records.turns import Call, CallState, Chore, ChoreKind, Outage, Turn, TurnState
from storage.records.usage import Claim, ClaimState, Payer, Spending, Usage

__all__ = [
    "ANYONE",
    "Arrival",
    "Binding",
    "Call",
    "CallState",
    "Choices",
    "Chore",
    "ChoreKind",
    "Claim",
    "ClaimState",
    "Content",
    "Copy",
    "Deed",
    "Delivery",
    "File",
    "Input",
    "Job",
    "Kind",
    "Message",
    "Mode",
    "Origin",
    "Outage",
    "Part",
    "Payer",
    "Person",
    "Post",
    "PostKind",
    "Progress",
    "Prompt",
    "PromptKind",
    "PromptState",
    "Replay",
    "Restriction",
    "Rights",
    "Role",
    "Run",
    "RunState",
    "Session",
    "Spending",
    "StepOutput",
    "Terms",
    "Thread",
    "Turn",
    "TurnState",
    "Usage",
    "combined",
    "family_of",
]
