"""The frozen dataclasses that queries take and return.

A record's field names are its column names or JSON keys, so renaming a field needs a migration. Times are Unix seconds.
"""

from storage.records.messages import (
    AnnotationKind,
    InboxRow,
    InputMode,
    Message,
    MessageAnnotation,
    MessageRole,
    PendingMessage,
    ProviderState,
    StoredFile,
)
from storage.records.origins import AuthorRights, CopiedContent, Origin, VisibilityRestriction, combine_origins
from storage.records.people import Person
from storage.records.posts import CallProgress, OutboxEntry, PostContent, PostKind, PostPart
from storage.records.prompts import ApprovalRequirement, AuditEvent, PromptKind, PromptState, UserPrompt
from storage.records.runs import Job, Run, RunState, StepOutput, WebhookDelivery
from storage.records.sessions import ANYONE, Session, SessionKind, SessionOverrides, Thread, ThreadBinding, family_of
from storage.records.turns import CallState, Chore, ChoreKind, ModelOutage, ResultFacts, ToolCall, Turn, TurnState
from storage.records.usage import BillingScope, ClaimState, ModelUsage, SlotClaim, Spending

__all__ = [
    "ANYONE",
    "AnnotationKind",
    "ApprovalRequirement",
    "AuditEvent",
    "AuthorRights",
    "BillingScope",
    "CallProgress",
    "CallState",
    "Chore",
    "ChoreKind",
    "ClaimState",
    "CopiedContent",
    "InboxRow",
    "InputMode",
    "Job",
    "Message",
    "MessageAnnotation",
    "MessageRole",
    "ModelOutage",
    "ModelUsage",
    "Origin",
    "OutboxEntry",
    "PendingMessage",
    "Person",
    "PostContent",
    "PostKind",
    "PostPart",
    "PromptKind",
    "PromptState",
    "ProviderState",
    "ResultFacts",
    "Run",
    "RunState",
    "Session",
    "SessionKind",
    "SessionOverrides",
    "SlotClaim",
    "Spending",
    "StepOutput",
    "StoredFile",
    "Thread",
    "ThreadBinding",
    "ToolCall",
    "Turn",
    "TurnState",
    "UserPrompt",
    "VisibilityRestriction",
    "WebhookDelivery",
    "combine_origins",
    "family_of",
]
