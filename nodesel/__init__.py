"""Energy-aware choice of the executors that run a round of Spark tasks.

Importing it loads no pyspark. The policies are in `nodesel.policies`.
"""

from nodesel.energy.meters import CustomMeter, PowerModel, Usage
from nodesel.errors import PlacementError, SchedulingError, ShortageError
from nodesel.history import Run
from nodesel.ledger import Account
from nodesel.placement.base import Assignment
from nodesel.scheduler import Result, Scheduler, Task

__all__ = [
    "Account",
    "Assignment",
    "CustomMeter",
    "PlacementError",
    "PowerModel",
    "Result",
    "Run",
    "Scheduler",
    "SchedulingError",
    "ShortageError",
    "Task",
    "Usage",
]
