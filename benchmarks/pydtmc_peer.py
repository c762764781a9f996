"""Time PyDTMC on a matrix. It runs in an environment of its own, since it needs NumPy 1."""

import json
import sys
import time

import numpy as np
from pydtmc import MarkovChain

matrix, began = np.load(sys.argv[1]), time.perf_counter()
chain = MarkovChain(matrix)
answers = {
    "classes": lambda: len(chain.communicating_classes),
    "stationary": lambda: chain.pi[0].tolist(),
    "absorption": lambda: chain.absorption_probabilities()[0].tolist(),
}
answer = answers[sys.argv[2]]()
print(json.dumps([time.perf_counter() - began, answer]))
