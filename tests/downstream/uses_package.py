import numpy as np

import tensorflow_bhe as bhe

layer = bhe.layers.BinaryCodeHashEmbedding(1, embeddings_initializer="ones")
assert layer(np.array([7])).numpy().tolist() == [[4.0]]
assert ".runfiles" in bhe.__file__, bhe.__file__
