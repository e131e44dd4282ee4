"""Outside a DataFrame, the time zone through which times with no zone and times with one stand for each other.

pandas gets Spark's timestamps with no zone, by the clock of whichever session handed them over. That need not be the
session that trained.
"""

from __future__ import annotations

import sys
import time
import warnings

import numpy as np

from fregata_py.core.errors import InputError
from fregata_py.core.rows import Array

_HOUR = 3_600_000_000  # In microseconds.
_SETTING = "spark.sql.session.timeZone"
_MEND = "Give the times as in training, or name their zone with toLocal().with_time_zone(...)."


def converted(micros: Array, has_zone: bool, name: str, trained: str, stated: str) -> Array:
    """Instants by the clock, or the reverse. `trained` is the training session's zone, and `stated` the user's."""
    what = f"Column {name!r} has times {'with' if has_zone else 'without'} a time zone, unlike in training"
    try:
        if zone := stated or _task_zone():
            return _through(zone, micros, has_zone)
        found, session = _through(trained, micros, has_zone), _session_zone()
        if session:
            is_agreed = np.array_equal(found, _through(session, micros, has_zone))
        else:
            is_agreed = _is_this_machines(trained, micros if has_zone else found)
    except (KeyError, ValueError, OSError, OverflowError) as error:
        raise InputError(f"{what}, and they cannot be converted ({error!s:.80}). {_MEND}") from None
    if not is_agreed:
        here = f"this session's is {session}" if session else "this machine's differs"
        raise InputError(f"{what}. The zone of the session that trained was {trained}, but {here}. {_MEND}")
    if not session:
        warnings.warn(f"{what}. They are read in {trained}, as on this machine and in training. {_MEND}", stacklevel=2)
    return found


def _task_zone() -> str:
    """Inside a Spark task, such as one of MLflow's `spark_udf`, its session's zone if that was set."""
    module = sys.modules.get("pyspark.taskcontext")  # It is not imported here, since a server has no Spark.
    context = module and module.TaskContext.get()
    return (context and context.getLocalProperty(_SETTING)) or ""


def _session_zone() -> str:
    module = sys.modules.get("pyspark.sql")
    if module is None or sys.modules["pyspark.taskcontext"].TaskContext.get():
        return ""
    try:
        return str(module.SparkSession.active().conf.get(_SETTING))
    except Exception:  # There is no session, or it hides its settings.
        return ""


def _is_this_machines(zone: str, instants: Array) -> bool:
    """Whether their clocks agree in the hours of these instants."""
    hours = np.unique(instants // _HOUR) * _HOUR
    offsets = [time.localtime(each // 10**6).tm_gmtoff * 10**6 for each in hours.tolist()]
    return np.array_equal(_through(zone, hours, True) - hours, offsets)


def _through(zone: str, micros: Array, has_zone: bool) -> Array:
    """An hour that the clocks repeat is standard time, as to PySpark."""
    if zone in ("UTC", "Etc/UTC", "Z"):
        return micros
    import pandas as pd

    times = pd.DatetimeIndex(micros.view("datetime64[us]"))
    if has_zone:
        times = times.tz_localize("UTC").tz_convert(zone)
    else:
        times = times.tz_localize(zone, np.zeros(len(times), bool), "shift_forward").tz_convert("UTC")
    return times.tz_localize(None).to_numpy().astype("datetime64[us]").view(np.int64)
