"""Delivers a prompt to the people who can decide it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from agent.permissions.approvals import votes
from agent.permissions.directory import UserDirectory
from agent.sessions.writer import SessionWriter
from storage.records import PostContent, PostKind, Session, UserPrompt

MAX_NOTIFIED_PEOPLE = 20


@dataclass(frozen=True)
class ApproverNotifier:
    """Posts a prompt in its thread with a mention of its approvers, and sends a DM to approvers who are not there."""

    directory: UserDirectory
    accounts: Mapping[str, str]
    """For each platform that has mentions and DMs, the name of one of the bot's accounts on it."""

    def supports_mentions(self, session: Session) -> bool:
        """Whether the session's platform has mentions and DMs."""
        return session.platform in self.accounts

    def send(
        self,
        writer: SessionWriter,
        prompt: UserPrompt,
        kind: PostKind,
        content: PostContent,
        text_outside_place: str = "",
    ) -> tuple[str, ...]:
        """Post a prompt or its reminder. Return the markers of the posts, beginning with the thread's."""
        session = writer.session
        identities = (
            self._best_identity(person, session.platform) for person in votes.awaited_approvers(self.directory, prompt)
        )
        approvers = [identity for identity in identities if identity][:MAX_NOTIFIED_PEOPLE]
        on_platform = tuple(person for person in approvers if person.startswith(f"{session.platform}:"))
        if session.private_to:
            # A private post cannot be edited, and a prompt must be edited when it closes. So it goes by DM.
            markers = [writer.send_direct(session.account, session.private_to, kind, content)]
        else:
            markers = [writer.post(kind, replace(content, notify=on_platform))]

        in_thread = {identity for author in prompt.authors for identity in self.directory.identities(author.id)}
        for person in approvers:
            if person in in_thread:
                continue
            account = session.account if person in on_platform else self.accounts[person.partition(":")[0]]
            unless_in = session.place if person in on_platform and not session.private_to else ""
            copy = replace(content, text=text_outside_place or content.text, notify=(person,))
            markers.append(writer.send_direct(account, person, kind, copy, unless_in))
        return tuple(markers)

    def _best_identity(self, person: str, platform: str) -> str | None:
        """Return an identity under which the person can be reached, preferably on the thread's platform."""
        identities = (person, *self.directory.identities(person))
        reachable = [identity for identity in identities if identity.partition(":")[0] in self.accounts]
        return min(reachable, key=lambda identity: not identity.startswith(f"{platform}:"), default=None)
