"""The console's feedback page: for each place, the ratings and the questions that got a poor answer or none."""

from collections import defaultdict
from dataclasses import dataclass, field

from aiohttp import web
from sqlalchemy import Connection

from bot.web.console.pages import PageRequest
from storage.queries import feedback
from storage.reports import overview
from storage.reports.overview import AskedQuestion
from storage.reports.visible_sessions import AccessScope

DAYS = 30
MAX_QUESTIONS = 200
"""The most questions shown of each kind: poorly rated, and unanswered."""


@dataclass
class PlaceFeedback:
    """The ratings of the bot's answers in one place, and the questions that need a look."""

    places: tuple[str, ...] = ()
    """The place's names. Empty for all private sessions together, of which only the counts are shown."""
    good: int = 0
    bad: int = 0
    questions: list[AskedQuestion] = field(default_factory=list)


async def feedback_page(request: PageRequest) -> web.Response:
    places = await request.db.read(_read_feedback, await request.access_scope(), request.now - DAYS * 86400)
    return await request.render("feedback", places=places, days=DAYS)


def _read_feedback(conn: Connection, scope: AccessScope, since: float) -> list[PlaceFeedback]:
    by_place: defaultdict[tuple[str, ...], PlaceFeedback] = defaultdict(PlaceFeedback)

    def feedback_for(places: tuple[str, ...]) -> PlaceFeedback:
        by_place[places[:1]].places = places
        return by_place[places[:1]]

    ratings = feedback.latest_ratings(conn, since)
    places = overview.places_of(conn, scope, list({rating.session_id for rating in ratings}))
    for rating in ratings:
        place_feedback = feedback_for(places.get(rating.session_id, ()))
        place_feedback.good += rating.feedback.value > 0
        place_feedback.bad += rating.feedback.value < 0
    poor_turn_ids = [rating.feedback.turn_id for rating in ratings if rating.feedback.value < 0][-MAX_QUESTIONS:]
    rated = overview.questions(conn, scope, poor_turn_ids, "Rated poorly")
    for question in (*rated, *overview.unanswered(conn, scope, since, MAX_QUESTIONS)):
        feedback_for(question.places).questions.append(question)
    return sorted(by_place.values(), key=lambda place: (-len(place.questions), -place.bad))
