"""Keras optimizers that suit embedding tables."""

from tensorflow_bhe._training.rowwise_adagrad import RowwiseAdagrad

__all__ = ["RowwiseAdagrad"]
