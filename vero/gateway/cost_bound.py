"""The most that one model call can cost."""

import math
from dataclasses import dataclass

from vero.gateway.bounds import TokenBounds
from vero.gateway.prices import Pricing
from vero.system.errors import Hint, VeroError


@dataclass(frozen=True)
class CostBound:
    """The most that one call can use, in tokens and in dollars, for any limit on its output."""

    tokens: TokenBounds
    pricing: Pricing | None

    def worst_case(self, output: int) -> dict[str, float]:
        return {name: fixed + per_token * output for name, (fixed, per_token) in self._rates().items()}

    def affordable_output(self, resource: str, available: float) -> int:
        """The highest output limit, up to the one wanted, whose worst case fits in `available`."""
        (fixed, per_token), wanted = self._rates()[resource], self.tokens.output
        if fixed > available:
            return 0
        return min(wanted, math.floor((available - fixed) / per_token)) if per_token else wanted

    def least_dollars_needed(self) -> float | None:
        """What must be left under a cap to send this call, if the provider has counted no similar prompt."""
        if not self.pricing:
            return None
        prompt = self.tokens.prompt
        fixed, per_token = self.pricing.worst_case(prompt.most_by_size, prompt.cache_writes)
        return fixed + per_token * self.tokens.choices * self.tokens.min_output

    def gains_by_asking_again(self, output: int) -> bool:
        """Whether a reply cut at `output` could be twice as long once the prompt's real size is known.

        Asking again pays for the prompt twice, which is why its likely cost counts double.
        """
        assert self.pricing
        fixed, per_token = self._rates()["dollars"]
        likely, _ = self.pricing.worst_case(self.tokens.prompt.likely, self.tokens.prompt.cache_writes)
        return fixed - 2 * likely >= 2 * output * per_token

    def _rates(self) -> dict[str, tuple[float, float]]:
        """For each resource, the worst case of the prompt, and that of each output token."""
        prompt = self.tokens.prompt
        rates = {"tokens": (float(prompt.most), float(self.tokens.choices))}
        if self.pricing:
            fixed, per_token = self.pricing.worst_case(prompt.most, prompt.cache_writes)
            rates["dollars"] = (fixed, per_token * self.tokens.choices)
        return rates


def no_price(model: str, further: bool = False) -> VeroError:
    flag, value = ("--model-price", f"{model}=IN,OUT") if further else ("--price", "IN,OUT")
    return VeroError(
        f"A cap in dollars cannot be kept, because the price of {model} is not known.",
        "unknown_price",
        Hint(f"Give it with {{flag}} {value} in dollars per million tokens, or leave the cap out.", flag),
    )
