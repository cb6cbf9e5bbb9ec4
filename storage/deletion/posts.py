"""Removes deleted content from the bot's own posts, in the database and on the platform."""

from dataclasses import dataclass, field, replace

import sqlalchemy as sa
from sqlalchemy import Connection

from storage.deletion.changes import ThreadCleanupQueue, blobs_of
from storage.deletion.markers import REMOVED
from storage.deletion.text_matcher import TextMatcher
from storage.deletion.threads import ThreadCleaner
from storage.files.blobs import BlobStore
from storage.queries import outbox
from storage.records import OutboxEntry, PostContent, PostKind, PromptState, StoredFile
from storage.schema.columns import values_of
from storage.schema.tables import parts, posts, prompts, turns

MAX_FILE_BYTES = 5_000_000
"""How much of a posted file is searched for the deleted content."""
_NO_SUCH_PART = 1_000_000
"""Added to a part's number, this puts the part beyond the end of its post."""


@dataclass
class PostCleaner:
    """Removes deleted content from the bot's posts, and makes the changed posts due for an edit on the platform."""

    conn: Connection
    blobs: BlobStore
    on_platform: bool
    """Whether the platform's messages are edited too."""
    accounts: set[str] = field(default_factory=set)
    """The accounts that now have something to publish."""

    def clean(self, thread: ThreadCleaner) -> None:
        """Clean the thread's own posts, and the posts of the prompts for its changed calls."""
        since = thread.exposure.since
        asked = self.conn.execute(prompts.select().where(prompts.c.call_id.in_(list(thread.changed_calls)))).all()
        of_prompt = {marker: row for row in asked for marker in row.posts}
        # A reply that was started earlier may have been streamed after the content arrived.
        replies = sa.select(turns.c.id).where(
            turns.c.session_id.in_(thread.ids), sa.func.coalesce(turns.c.ended_at, since) >= since
        )
        later = posts.c.session_id.in_(thread.ids) & ((posts.c.created_at >= since) | posts.c.turn_id.in_(replies))
        found = self.conn.scalars(sa.select(posts.c.marker).where(later | posts.c.marker.in_(of_prompt))).all()
        for post in filter(None, (outbox.get(self.conn, marker) for marker in found)):
            matcher = thread.matcher_at(post.created_at)
            content = post.content
            if prompt := of_prompt.get(post.marker):
                is_removed = prompt.call_id in thread.removed_calls
                text = REMOVED if is_removed else matcher.blank_out(content.text, words=True)
                is_open = prompt.state is PromptState.OPEN
                content = replace(content, text=text) if is_open else PostContent(text, prompt.outcome)
            elif content.file and self._is_copy(content.file, post, thread):
                thread.blobs |= blobs_of([content.file])
                content = PostContent(REMOVED)
            self._revise(post, _cleaned(content, matcher))

    def clean_elsewhere(self, thread: ThreadCleaner, exposures: ThreadCleanupQueue) -> None:
        """Clean what the thread posted elsewhere with `post_message`.

        Such a post usually has the very words that a person asked for, so it loses only secrets.
        """
        posting = thread.changed_calls_of("post_message")
        if not posting:
            return
        secrets = TextMatcher(thread.matcher.secrets)
        meanwhile = sa.or_(*(posts.c.created_at.between(call.asked_at, call.ended_at) for call in posting))
        loose = (posts.c.session_id.is_(None), posts.c.kind == PostKind.REPLY, meanwhile)
        for marker, text in self.conn.execute(sa.select(posts.c.marker, posts.c.text).where(*loose)).all():
            if secrets.has_secret(text) and (post := outbox.get(self.conn, marker)):
                self._revise(post, _cleaned(post.content, secrets))
                exposures.add(post.thread, post.created_at, secrets)

    def _is_copy(self, file: StoredFile, post: OutboxEntry, thread: ThreadCleaner) -> bool:
        """Return whether a posted file is the deleted file, quotes the content, or came from a removed call.

        A chart is an example of the last.
        """
        in_doubt = turns.c.id.in_(set(thread.removed_calls.values()))
        meanwhile = (
            turns.c.started_at <= post.created_at,
            sa.func.coalesce(turns.c.ended_at, thread.now) >= post.created_at,
        )
        if file.blob in thread.exposure.blobs or self.conn.scalar(sa.select(sa.exists().where(in_doubt, *meanwhile))):
            return True
        # Use the thread's first matcher, because an export holds the thread from its beginning.
        return thread.matcher.is_quoted_in(f"{file.name}\n{self.blobs.read_text(file.blob, MAX_FILE_BYTES)}")

    def _revise(self, post: OutboxEntry, content: PostContent) -> None:
        if content == post.content:
            return
        # A private post cannot be edited. A withdrawn prompt must lose its buttons even without `on_platform`.
        if post.private_to or not (self.on_platform or post.content.prompt_id != content.prompt_id):
            self.conn.execute(posts.update().where(posts.c.marker == post.marker).values(values_of(content)))
            return
        if post.content.file:
            # No edit can take a file out of a message. But the publisher deletes a part that its post no longer has.
            self.conn.execute(
                parts.update().where(parts.c.post == post.marker).values(number=parts.c.number + _NO_SUCH_PART)
            )
        outbox.revise(self.conn, post.marker, content, draft=post.draft)
        self.accounts.add(post.thread.account)


def _cleaned(content: PostContent, matcher: TextMatcher) -> PostContent:
    return replace(
        content,
        text=matcher.blank_out(content.text),
        footer=matcher.blank_out(content.footer),
        options=content.options and tuple(map(matcher.blank_out, content.options)),
        progress=tuple(replace(line, label=matcher.blank_out(line.label)) for line in content.progress),
    )
