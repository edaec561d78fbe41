"""CPU seconds for 50 suggestions from about 100,000 candidates, all of which are targets.

python experiments/benchmarks/suggest_speed.py
"""

import math
import time

import numpy as np

from repdiag.core.errors import collecting
from repdiag.diagnostics.factors.suggest_combinations import suggest_combinations

# The factors' sizes, and the number of trained cells. The last is near the limit on the matrix.
CASES = [
    ((320, 320), 2000),
    ((10,) * 5, 2000),
    ((50, 50, 40), 300),
    ((50, 50, 40), 2000),
    ((50, 50, 42), 7000),
]


def main() -> None:
    rng = np.random.default_rng(0)
    for sizes, trained in CASES:
        numbers = rng.choice(math.prod(sizes), trained, replace=False)
        factors = np.stack(np.unravel_index(numbers, sizes), axis=1)
        start = time.process_time()
        with collecting():
            suggest_combinations(factors, 50)
        print(f"{' × '.join(map(str, sizes))}, {trained:,} trained: {time.process_time() - start:.1f} s")


if __name__ == "__main__":
    main()
