"""What makes Keras's optimizers and `tf.distribute` commit to a table."""
