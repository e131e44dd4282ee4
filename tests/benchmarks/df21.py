"""DF21 as a black-box peer. It needs Python 3.9, so it runs as a script of its own: see docs/benchmarks.md."""

import json
import sys
import time

import numpy as np
from deepforest import CascadeForestClassifier

data = np.load(sys.argv[1])
x, y, test_x, test_y = (data[name] for name in ("x", "y", "test_x", "test_y"))
model = CascadeForestClassifier(n_jobs=2, random_state=0, verbose=0)
began = time.perf_counter()
model.fit(x, y.astype(int))
fitted = time.perf_counter()
accuracy = 100 * np.mean(model.predict(test_x) == test_y)
print(json.dumps({"seconds": fitted - began, "scoring": time.perf_counter() - fitted, "accuracy": accuracy}))
