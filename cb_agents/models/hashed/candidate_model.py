"""A generalized linear model of candidates."""

from cb_agents.backend import State, kernel, stored
from cb_agents.models.hashed.crossed_terms import (
    INTERCEPT_GROUP,
    INTERCEPT_SLOT,
    CrossedTerms,
    create_prior_variances,
)
from cb_agents.models.hashed.links import IdentityLink, LogisticLink
from cb_core.arrays import FloatArray
from cb_core.rounds import Round, RoundLayout


class CandidateState(State):
    """Crossed terms under a link function. A round costs time linear in the products."""

    terms: CrossedTerms = stored("terms")
    link: IdentityLink | LogisticLink = stored("link")

    def __init__(
        self, layout: RoundLayout, link: IdentityLink | LogisticLink, is_nonlinear: bool = False
    ) -> None:
        self.terms = CrossedTerms(layout, create_prior_variances(), is_nonlinear)
        self.link, self.is_optimistic = link, not is_nonlinear

    @kernel
    def predict(self, round: Round, means: FloatArray, deviations: FloatArray) -> None:
        self.terms.set_context(round)
        for i in range(len(means)):
            score, variance = self.terms.predict_score(round, round.actions[i])
            means[i], deviation = self.link.predict_reward(score, variance)
            if self.is_optimistic:
                means[i] += self.terms.compute_optimism(
                    round, round.actions[i], self.link.mean_squared_error
                )
            if len(deviations):
                deviations[i] = deviation

    @kernel
    def update(self, round: Round, action: int, reward: float, weight: float) -> bool:
        terms = self.terms
        terms.add_sample(round, action)
        score, variance = terms.predict_score(round, action)
        variance += terms.get_shared_variance()
        error, noise, gradient_scale = self.link.linearize(reward, score, variance)
        terms.update_weights(round, action, error, variance + noise / weight)
        terms.table.update_priors(gradient_scale)
        return False

    def rescale_rewards(self, slope: float, offset: float) -> None:
        factor, shift = self.link.rescale_rewards(slope, offset)
        self.terms.table.scale_weights(factor)
        self.terms.table.shift_weight(INTERCEPT_SLOT, INTERCEPT_GROUP, shift)
