"""Starts the probe in every Python of a job, then runs the job's own sitecustomize.

Any interpreter may load this file, so it keeps to syntax that the oldest accept.
"""

import os
import sys

_here = os.path.dirname(os.path.abspath(__file__))

if sys.version_info >= (3, 9):  # noqa: UP036
    try:
        from gpufeed import _probe

        _probe.install(os.environ["GPUFEED_PROBE"])
    except Exception:  # the report says that the probe did not load
        pass

_ours = sys.modules.pop("sitecustomize")
_places = [(i, p) for i, p in enumerate(sys.path) if os.path.abspath(p) == _here]
sys.path[:] = [p for p in sys.path if os.path.abspath(p) != _here]
try:
    import sitecustomize  # noqa: F401
except ImportError as error:
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
finally:
    sys.modules.setdefault("sitecustomize", _ours)
    for _place in _places:
        sys.path.insert(*_place)
