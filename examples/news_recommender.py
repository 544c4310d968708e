"""A news recommender that shows a page of 3 out of 20 articles, from a pool that keeps changing.

A simulator stands in for the readers. The agents see only dicts of features and the clicks.
"""

import argparse
import math
import random
import statistics
from typing import NamedTuple

import cb_agents

TOPICS = ["sport", "politics", "food", "science", "travel", "music"]
COUNTRIES = ["NO", "PE", "JP", "KE"]
POOL_SIZE = 200
CANDIDATE_COUNT = 20
ATTENTION = [0.6, 1.0, 0.3]  # the probability that a reader looks at each position; hidden
REQUESTS_PER_HOUR = 100  # one article is published each hour, and the oldest one expires
BASE_LOG_ODDS = -3.5
LOG_ODDS_PER_HOUR = -0.005  # clicks become rarer as an article ages


class Article(NamedTuple):
    id: str
    topic: str
    publication_hour: int
    quality: float  # hidden from the agent, which learns it through the id


class NewsSite:
    """Simulates readers whose interests depend on their country and age."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.interests = {
            (reader_feature, topic): self.rng.gauss(0, 0.7)
            for reader_feature in [*COUNTRIES, "age"]
            for topic in TOPICS
        }
        self.hour, self.pool = 0, {}
        for _ in range(POOL_SIZE):
            self.publish_article()

    def publish_article(self) -> None:
        self.hour += 1
        topic, quality = self.rng.choice(TOPICS), self.rng.gauss(0, 0.5)
        self.pool[f"a{self.hour}"] = Article(f"a{self.hour}", topic, self.hour, quality)
        self.pool.pop(f"a{self.hour - POOL_SIZE}", None)

    def sample_request(self) -> tuple[dict, dict]:
        """Return a reader's features, and each candidate's features by its id."""
        reader = {"country": self.rng.choice(COUNTRIES), "age": self.rng.randint(18, 70)}
        candidates = {
            article.id: {"topic": article.topic, "age_hours": self.hour - article.publication_hour}
            for article in self.rng.sample(list(self.pool.values()), CANDIDATE_COUNT)
        }
        return reader, candidates

    def sample_click(self, reader: dict, article_id: str, position: int) -> bool:
        article = self.pool[article_id]
        log_odds = (
            BASE_LOG_ODDS
            + article.quality
            + self.interests[reader["country"], article.topic]
            + self.interests["age", article.topic] * (reader["age"] - 44) / 26
            + LOG_ODDS_PER_HOUR * (self.hour - article.publication_hour)
        )
        return self.rng.random() < ATTENTION[position] / (1 + math.exp(-log_odds))


def measure_clicks(agent: cb_agents.SlateAgent, site: NewsSite, request_count: int) -> float:
    click_count = 0
    for request_index in range(request_count):
        if request_index % REQUESTS_PER_HOUR == 0:
            site.publish_article()
        reader, candidates = site.sample_request()
        page = agent.act(reader, actions=candidates)
        clicks = [site.sample_click(reader, item.id, k) for k, item in enumerate(page)]
        agent.observe(reader, page, clicks)
        click_count += sum(clicks)
    return click_count / request_count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=5_000)
    args = parser.parse_args()
    for agent_class in cb_agents.Uniform, cb_agents.SquareCB, cb_agents.Auto:
        click_rates = []
        for seed in range(args.seeds):
            agent = cb_agents.SlateAgent(len(ATTENTION), agent=agent_class(), seed=seed)
            click_rates.append(measure_clicks(agent, NewsSite(seed), args.requests))
        print(
            f"{agent_class.__name__:<9} {statistics.mean(click_rates):.3f} clicks a page; "
            f"position effects {agent.position_effects.round(1)}"
        )


if __name__ == "__main__":
    main()
