"""Label shift by expectation-maximisation."""

from torch import Tensor

from zoo_builtin.methods.label_shift.base import FixedMix
from zoo_builtin.stats.label_statistics import as_mix

MOST_ITERATIONS = 10_000


class Em(FixedMix):
    """Find the mix of labels under which the whole target is likeliest, and reweight."""

    citation = (
        "Saerens, Latinne and Decaestecker, Adjusting the outputs of a classifier "
        "to new a priori probabilities, 2002"
    )

    def importance_weights(self, head: str, p: Tensor) -> Tensor:
        prior, p = self.statistics.mean_prediction[head], p.cpu().double()
        ratios, mix = p / prior.cpu(), p.mean(0)
        # Each step sets the mix to the mean of the posteriors under the last mix.
        for _ in range(MOST_ITERATIONS):
            mix, last = mix * (ratios.T @ (ratios @ mix).reciprocal()) / len(p), mix
            if (mix - last).abs().sum() < 1e-6:
                break
        return as_mix(mix.float().to(prior)) / prior
