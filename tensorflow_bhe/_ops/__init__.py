"""The compiled ops, their gradients, and their twins in TensorFlow's own ops."""
