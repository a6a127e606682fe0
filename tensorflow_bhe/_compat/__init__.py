"""Every use of what TensorFlow and Keras do not promise."""
