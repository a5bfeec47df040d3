"""Label shift by expectation-maximisation."""

from zoo import Batch, Logits, Target
from zoo_builtin.parts.priors import Reweighted, as_mix

MOST_ITERATIONS = 10_000


class Em(Reweighted):
    """Find the mix of labels under which the whole target is likeliest, and reweight."""

    citation = (
        "Saerens, Latinne and Decaestecker, Adjusting the outputs of a classifier "
        "to new a priori probabilities, 2002"
    )
    predicts = "after"
    frozen_backbone = True

    def offline(self, shots: int) -> bool:
        return True

    def fit(self, target: Target) -> None:
        assert target.stream is not None
        for head, log_p in self.calibrated(target.stream.logits).items():
            prior, p = self.calibration[f"prior/{head}"], log_p.exp().cpu().double()
            ratios, mix = p / prior.cpu(), p.mean(0)
            for _ in range(MOST_ITERATIONS):
                mix, last = mix * (ratios.T @ (ratios @ mix).reciprocal()) / len(p), mix
                if (mix - last).abs().sum() < 1e-6:
                    break
            self.offsets[head] = (as_mix(mix.float().to(prior)) / prior).log()

    def predict(self, batch: Batch) -> Logits:
        return self.reweighted(batch.logits)
