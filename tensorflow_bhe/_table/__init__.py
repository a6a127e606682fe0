"""Tables as TensorFlow resources, which know nothing of Keras."""
