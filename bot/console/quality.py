"""How well the bot answers in each place: the thumbs, and the questions that it answered poorly or not at all."""

from collections import defaultdict
from dataclasses import dataclass, field

from aiohttp import web
from sqlalchemy import Connection

from agent.knowledge.searching import NO_MATCH
from bot.console.pages import Visitor
from storage import feedback, overview
from storage.browsing import Sight
from storage.overview import Question

DAYS = 30
MOST_QUESTIONS = 200
"""Of each kind."""


@dataclass
class Standing:
    places: tuple[str, ...] = ()
    """Empty for all the personal sessions together, of which there are only counts."""
    good: int = 0
    bad: int = 0
    questions: list[Question] = field(default_factory=list)


async def page(visitor: Visitor) -> web.Response:
    found = await visitor.app.db.read(_standings, await visitor.sight(), visitor.now - DAYS * 86400)
    return await visitor.show("feedback", standings=found, days=DAYS)


def _standings(conn: Connection, sight: Sight, since: float) -> list[Standing]:
    by_place: defaultdict[tuple[str, ...], Standing] = defaultdict(Standing)

    def of(places: tuple[str, ...]) -> Standing:
        by_place[places[:1]].places = places
        return by_place[places[:1]]

    verdicts = feedback.verdicts(conn, since)
    places = overview.places_of(conn, sight, list({each.session_id for each in verdicts}))
    for each in verdicts:
        standing = of(places.get(each.session_id, ()))
        standing.good += each.feedback.value > 0
        standing.bad += each.feedback.value < 0
    poor = [each.feedback.turn_id for each in verdicts if each.feedback.value < 0][-MOST_QUESTIONS:]
    rated = overview.questions(conn, sight, poor, "Rated poorly")
    for question in (*rated, *overview.unanswered(conn, sight, since, NO_MATCH, MOST_QUESTIONS)):
        of(question.places).questions.append(question)
    return sorted(by_place.values(), key=lambda each: (-len(each.questions), -each.bad))
