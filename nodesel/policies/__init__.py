"""Ways to choose nodes. None of them knows Spark: each is `select`, then `update`, in the caller's loop."""

from nodesel.policies.base import Observation, Offer, Policy
from nodesel.policies.baselines import CsUcbQ, Random
from nodesel.policies.eans import Eans
from nodesel.policies.paced import Paced

__all__ = ["CsUcbQ", "Eans", "Observation", "Offer", "Paced", "Policy", "Random"]
