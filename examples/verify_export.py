"""Export a scikit-learn classifier, and prove a property of it or get a counterexample.

Needs scikit-learn and skl2onnx.
"""

import numpy as np
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import clearance

flowers, species = load_iris(return_X_y=True)
flowers = flowers.astype(np.float32)
classifier = make_pipeline(StandardScaler(), MLPClassifier((16, 16), max_iter=2000, random_state=0))
network = clearance.load(to_onnx(classifier.fit(flowers, species), flowers[:1]))

x, y = clearance.variables(network)
measured = x.between(flowers.min(axis=0), flowers.max(axis=0))
is_third_species = (y[2] >= y[0]) & (y[2] >= y[1])

# A property states the violation: a flower with small petals that is taken for the third species.
for length, width in [(2.0, 0.6), (5.0, 1.8)]:
    result = clearance.verify(network, measured & (x[2] <= length) & (x[3] <= width) & is_third_species)
    print(f"Petals up to {length} by {width} cm: {result.verdict}")
