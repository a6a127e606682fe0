"""From a table of vectors to the weights of learned codes. Nothing here knows of Keras."""
